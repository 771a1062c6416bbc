//! From the parser's tree to ours: names are resolved, macros are recognised, and literal patterns compiled.

use std::sync::Arc;

use cel::IdedExpr;
use cel::common::ast::{CallExpr, ComprehensionExpr, EntryExpr, Expr, LiteralValue, operators};

use super::library::{self, Function};
use super::meter::{Fault, Meter};
use super::source::Source;
use super::value::Val;
use super::{Cel, CelError};

const TYPES: [&str; 11] =
    ["bool", "int", "uint", "double", "string", "bytes", "list", "map", "null_type", "type", "optional_type"];

#[derive(Debug)]
pub(super) enum Node {
    Constant(Val),
    /// A position on the stack of variables: the program's own, then one for each enclosing loop.
    Variable(usize),
    /// `a.b` and `a[b]`; with `optional`, `a.?b` and `a[?b]`.
    Member {
        of: Box<Node>,
        key: Box<Node>,
        optional: bool,
    },
    Has(Box<Node>, Val),
    /// Each item with whether it is optional.
    List(Vec<(Node, bool)>),
    Map(Vec<(Node, Node, bool)>),
    /// `||` if `decisive` is true, otherwise `&&`.
    Logic {
        decisive: bool,
        terms: Vec<Node>,
    },
    Choice(Box<[Node; 3]>),
    /// `or`, or with `unwrap`, `orValue`.
    Fallback {
        terms: Box<[Node; 2]>,
        unwrap: bool,
    },
    /// `optFlatMap`, or with `wrap`, `optMap`.
    Then {
        terms: Box<[Node; 2]>,
        wrap: bool,
    },
    Loop(Box<Node>, Box<Loop>),
    Scores(Box<Node>),
    Call(Function, Vec<Node>),
}

#[derive(Debug)]
pub(super) enum Loop {
    /// `exists` if `decisive` is true, otherwise `all`.
    Quantify {
        decisive: bool,
        test: Node,
    },
    ExistsOne(Node),
    /// `map` and `filter`.
    Collect {
        test: Option<Node>,
        item: Node,
    },
}

pub(super) fn compile(text: &str, variables: &[&str]) -> Result<Cel, CelError> {
    let source = Source::read(text)?;
    let tree = source.parse()?;
    let scope = variables.iter().map(|name| name.to_string()).collect();
    let mut compiler = Compiler { source, scope, meter: Meter::for_patterns(), reads_scores: false };
    let root = compiler.node(&tree)?;
    Ok(Cel { root, variables: compiler.scope, reads_scores: compiler.reads_scores })
}

struct Compiler<'a> {
    source: Source<'a>,
    scope: Vec<String>,
    /// Limits what all the literal patterns take together.
    meter: Meter,
    reads_scores: bool,
}

type Compiled<T = Node> = Result<T, CelError>;

impl Compiler<'_> {
    fn node(&mut self, tree: &IdedExpr) -> Compiled {
        match &tree.expr {
            Expr::Literal(literal) => Ok(Node::Constant(constant(literal))),
            Expr::Ident(name) => self.name(name.trim_start_matches('.')),
            Expr::Select(select) => {
                let (of, key) = (self.node(&select.operand)?.into(), select.field.as_str().into());
                Ok(match select.test {
                    true => Node::Has(of, key),
                    false => Node::Member { of, key: Node::Constant(key).into(), optional: false },
                })
            }
            Expr::List(list) => {
                let optional = (0..).map(|at| list.optional_indices.contains(&at));
                Ok(Node::List(self.nodes(&list.elements)?.into_iter().zip(optional).collect()))
            }
            Expr::Map(map) => {
                let entries = map.entries.iter().map(|entry| match &entry.expr {
                    EntryExpr::MapEntry(entry) => {
                        Ok((self.node(&entry.key)?, self.node(&entry.value)?, entry.optional))
                    }
                    EntryExpr::StructField(field) => Err(self.unsupported(&field.field)),
                });
                entries.collect::<Compiled<_>>().map(Node::Map)
            }
            Expr::Call(call) => self.call(call),
            Expr::Comprehension(comprehension) => self.comprehension(comprehension),
            Expr::Struct(message) => Err(self.unsupported(&message.type_name)),
            Expr::Unspecified => Err(self.unsupported("")),
        }
    }

    fn nodes<'t>(&mut self, trees: impl IntoIterator<Item = &'t IdedExpr>) -> Compiled<Vec<Node>> {
        trees.into_iter().map(|tree| self.node(tree)).collect()
    }

    fn within(&mut self, variable: &str, tree: &IdedExpr) -> Compiled {
        self.scope.push(variable.into());
        let node = self.node(tree);
        self.scope.pop();
        node
    }

    fn name(&self, name: &str) -> Compiled {
        if let Some(slot) = self.scope.iter().rposition(|known| known == name) {
            return Ok(Node::Variable(slot));
        }
        TYPES.iter().find(|known| **known == name).map(|name| Node::Constant(Val::Type(name))).ok_or_else(
            || {
                let known = if self.scope.is_empty() { "none".into() } else { self.scope.join(", ") };
                self.source.error_at(
                    name,
                    false,
                    format!("unknown variable `{name}`; the variables are: {known}"),
                )
            },
        )
    }

    fn call(&mut self, call: &CallExpr) -> Compiled {
        let name = call.func_name.as_str();
        Ok(match (name, call.target.as_deref(), call.args.as_slice()) {
            (operators::LOGICAL_AND | operators::LOGICAL_OR, None, terms) => {
                Node::Logic { decisive: name == operators::LOGICAL_OR, terms: self.nodes(terms)? }
            }
            (operators::CONDITIONAL, None, [test, yes, no]) => {
                Node::Choice([self.node(test)?, self.node(yes)?, self.node(no)?].into())
            }
            (operators::INDEX | operators::OPT_INDEX | operators::OPT_SELECT, None, [of, key]) => {
                Node::Member {
                    of: self.node(of)?.into(),
                    key: self.node(key)?.into(),
                    optional: name != operators::INDEX,
                }
            }
            ("or" | "orValue", Some(first), [second]) => {
                Node::Fallback { terms: [self.node(first)?, self.node(second)?].into(), unwrap: name != "or" }
            }
            ("optMap" | "optFlatMap", Some(of), [IdedExpr { expr: Expr::Ident(variable), .. }, body]) => {
                Node::Then {
                    terms: [self.node(of)?, self.within(variable, body)?].into(),
                    wrap: name == "optMap",
                }
            }
            ("scores", Some(cluster), [resource])
                if self.scope.iter().any(|name| name == "managedCluster") =>
            {
                self.node(cluster)?;
                self.reads_scores = true;
                Node::Scores(self.node(resource)?.into())
            }
            _ => return self.function(call),
        })
    }

    fn function(&mut self, call: &CallExpr) -> Compiled {
        let short = call.func_name.trim_start_matches('.');
        let (name, target) = match call.target.as_deref() {
            Some(IdedExpr { expr: Expr::Ident(space), .. })
                if library::NAMESPACES.contains(&space.as_str()) && !self.scope.contains(space) =>
            {
                (format!("{space}.{short}"), None)
            }
            target => (short.into(), target),
        };
        let mut arguments = self.nodes(target.into_iter().chain(&call.args))?;
        let function = library::find(&name, target.is_some(), call.args.len())
            .map_err(|message| self.source.error_at(short, true, message))?;
        if let ("matches" | "find" | "findAll", Some(Node::Constant(argument))) =
            (short, arguments.get_mut(1))
            && let Val::Str(text) = argument
        {
            let pattern = self.meter.pattern(text).map_err(|fault| match fault {
                Fault::Exhausted => "the regular expressions are too large together".into(),
                Fault::Failed(message) => message,
            });
            let pattern = pattern.map_err(|message| self.source.error_at(short, true, message))?;
            *argument = Val::Pattern(Arc::new(pattern));
        }
        Ok(Node::Call(function, arguments))
    }

    /// The parser expands each macro into a fold, in which building a list copies it at every step. The shape of
    /// the step tells which macro it was.
    fn comprehension(&mut self, fold: &ComprehensionExpr) -> Compiled {
        let range = self.node(&fold.iter_range)?;
        let variable = &fold.iter_var;
        let (test, step) = match operation(&fold.loop_step) {
            Some((operators::CONDITIONAL, [test, step, _])) => (Some(self.within(variable, test)?), step),
            _ => (None, &fold.loop_step),
        };
        let kind = match (operation(step), test) {
            (Some((operators::ADD, [_, IdedExpr { expr: Expr::List(list), .. }])), test)
                if list.elements.len() == 1 =>
            {
                Loop::Collect { test, item: self.within(variable, &list.elements[0])? }
            }
            (Some((operators::ADD, _)), Some(test)) => Loop::ExistsOne(test),
            (Some((name @ (operators::LOGICAL_AND | operators::LOGICAL_OR), [_, test])), None) => {
                Loop::Quantify { decisive: name == operators::LOGICAL_OR, test: self.within(variable, test)? }
            }
            _ => return Err(self.unsupported(variable)),
        };
        Ok(Node::Loop(range.into(), kind.into()))
    }

    fn unsupported(&self, near: &str) -> CelError {
        self.source.error_at(near, false, format!("the construct at `{near}` is not supported"))
    }
}

fn operation(tree: &IdedExpr) -> Option<(&str, &[IdedExpr])> {
    match &tree.expr {
        Expr::Call(call) => Some((&call.func_name, &call.args)),
        _ => None,
    }
}

fn constant(literal: &LiteralValue) -> Val {
    match literal {
        LiteralValue::Null => Val::Null,
        LiteralValue::Boolean(truth) => Val::Bool(*truth.inner()),
        LiteralValue::Int(number) => Val::Int(*number.inner()),
        LiteralValue::UInt(number) => Val::Uint(*number.inner()),
        LiteralValue::Double(number) => Val::Double(*number.inner()),
        LiteralValue::String(text) => text.inner().into(),
        LiteralValue::Bytes(bytes) => Val::Bytes(bytes.inner().into()),
    }
}
