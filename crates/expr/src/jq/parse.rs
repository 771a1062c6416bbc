//! The grammar of the supported part of jq. From loosest to tightest: `|`, `,`, `or`, `and`, comparisons, steps.

use super::{BUDGET, Filter, Function};
use crate::pattern::Pattern;
use crate::scanner::{Scanner, SyntaxError, is_word};

const MAX_NESTING: usize = 16;
const SUPPORTED: &str = "select, any, not, has, length, type, startswith, endswith, contains, test, \
                         ascii_downcase, objects, arrays and strings";

type Parsed = Result<Filter, SyntaxError>;

pub(super) fn path_expression(text: &str) -> Parsed {
    let mut parser = Parser { scanner: Scanner::new(text)?, nesting: 0, tests: 0, price: 0 };
    let filter = parser.pipe()?;
    parser.scanner.skip_space();
    match parser.scanner.peek() {
        None => Ok(filter),
        Some(_) => Err(parser.unsupported("`|`, `,` or the end")),
    }
}

struct Parser<'a> {
    scanner: Scanner<'a>,
    nesting: usize,
    /// How many `select`s are open.
    tests: usize,
    /// What the regular expressions so far cost to compile.
    price: usize,
}

impl Parser<'_> {
    fn pipe(&mut self) -> Parsed {
        self.nesting += 1;
        if self.nesting > MAX_NESTING {
            return Err(self.scanner.error(format!("brackets may nest at most {MAX_NESTING} deep")));
        }
        let filter = self.series(|scanner| scanner.eat("|"), Self::comma, Filter::Pipe);
        self.nesting -= 1;
        filter
    }

    fn comma(&mut self) -> Parsed {
        let member = if self.tests > 0 { Self::or } else { Self::steps };
        self.series(|scanner| scanner.eat(","), member, Filter::Comma)
    }

    fn or(&mut self) -> Parsed {
        self.series(|scanner| scanner.eat_word("or"), Self::and, Filter::Or)
    }

    fn and(&mut self) -> Parsed {
        self.series(|scanner| scanner.eat_word("and"), Self::comparison, Filter::And)
    }

    fn series(
        &mut self,
        separator: fn(&mut Scanner) -> bool,
        member: fn(&mut Self) -> Parsed,
        join: fn(Vec<Filter>) -> Filter,
    ) -> Parsed {
        let mut members = vec![member(self)?];
        while separator(&mut self.scanner) {
            members.push(member(self)?);
        }
        Ok(if members.len() == 1 { members.remove(0) } else { join(members) })
    }

    fn comparison(&mut self) -> Parsed {
        let left = self.steps()?;
        Ok(match self.scanner.comparison() {
            Some(comparison) => Filter::Compare(left.into(), comparison, self.steps()?.into()),
            None => left,
        })
    }

    fn steps(&mut self) -> Parsed {
        let mut steps = vec![self.term()?];
        loop {
            if self.scanner.eat("[") {
                steps.push(self.bracket()?);
            } else if self.scanner.eat(".") {
                match self.field()? {
                    Some(field) => steps.push(field),
                    None if self.scanner.peek() == Some('[') => {}
                    None => return Err(self.scanner.expected("a field name")),
                }
            } else if !self.scanner.eat("?") {
                return Ok(if steps.len() == 1 { steps.remove(0) } else { Filter::Pipe(steps) });
            }
        }
    }

    fn field(&mut self) -> Result<Option<Filter>, SyntaxError> {
        if self.scanner.peek() == Some('"') {
            return Ok(self.scanner.quoted()?.map(Filter::Field));
        }
        let name = self.scanner.take_while(is_word);
        if self.scanner.rest().starts_with(['-', '/']) {
            return Err(self.scanner.error(r#"a key with `-` or `/` needs quotes, as in .["a-b"]"#));
        }
        Ok((!name.is_empty()).then(|| Filter::Field(name.into())))
    }

    fn bracket(&mut self) -> Parsed {
        if self.scanner.eat("]") {
            return Ok(Filter::Children);
        }
        let filter = self.series(|scanner| scanner.eat(","), Self::subscript, Filter::Comma)?;
        self.close("]", filter)
    }

    fn subscript(&mut self) -> Parsed {
        if let Some(key) = self.scanner.quoted()? {
            return Ok(Filter::Field(key));
        }
        let start = self.scanner.integer()?;
        if !self.scanner.eat(":") {
            return start
                .map(Filter::Index)
                .ok_or_else(|| self.unsupported("an index, a slice or a quoted key"));
        }
        let slice = Filter::Slice(start, self.scanner.integer()?);
        // In jq a slice is one list. Here it is its items, which is the same only when nothing looks inside it.
        let after = self.scanner.rest().trim_start().trim_start_matches([']', ')', '?', ' ']);
        if self.tests > 0 || after.starts_with(['.', '[', '|']) {
            return Err(self.scanner.error("a slice is supported only at the end of a path"));
        }
        Ok(slice)
    }

    fn term(&mut self) -> Parsed {
        if self.scanner.eat("..") {
            return Ok(Filter::Descend);
        }
        if self.scanner.eat(".") {
            return Ok(self.field()?.unwrap_or(Filter::Pipe(Vec::new())));
        }
        if self.scanner.eat("(") {
            let inner = self.pipe()?;
            return self.close(")", inner);
        }
        if self.tests > 0
            && let Some(value) = self.scanner.literal()?
        {
            return Ok(Filter::Literal(value));
        }
        self.function()
    }

    fn function(&mut self) -> Parsed {
        let start = self.scanner.error("");
        let name = self.scanner.take_while(is_word);
        let refuse = |message: String| SyntaxError { message, ..start };
        let of_type = |name: &str| {
            let (actual, wanted) = (Filter::Function(Function::Type), Filter::Literal(name.into()));
            Filter::Select(
                Filter::Compare(actual.into(), crate::place::Comparison::Equal, wanted.into()).into(),
            )
        };
        let filter = match name {
            "" => return Err(self.unsupported("a path such as .spec")),
            "select" => return Ok(Filter::Select(self.tests()?.into())),
            "objects" | "arrays" | "strings" => return Ok(of_type(name.trim_end_matches('s'))),
            "any" => match self.tests()? {
                Filter::Pipe(parts) if parts.len() == 2 => Filter::Any(Filter::Pipe(parts).into()),
                test => Filter::Any(Filter::Pipe(vec![Filter::Children, test]).into()),
            },
            _ => Filter::Function(match name {
                "not" => Function::Not,
                "length" => Function::Length,
                "type" => Function::Type,
                "ascii_downcase" => Function::Lowercase,
                "has" => Function::Has(self.text()?),
                "startswith" => Function::StartsWith(self.text()?),
                "endswith" => Function::EndsWith(self.text()?),
                "contains" => Function::Contains(self.text()?),
                "test" => {
                    let (pattern, price) = Pattern::compile(&self.text()?);
                    self.price += price;
                    if self.price > BUDGET / 4 {
                        return Err(refuse("the regular expressions are too large together".into()));
                    }
                    Function::Test(pattern.map_err(refuse)?)
                }
                _ => return Err(refuse(format!("`{name}` is not supported; the functions are {SUPPORTED}"))),
            }),
        };
        match self.tests {
            0 => Err(refuse(format!("`{name}` yields a value, not a place; use it inside select(...)"))),
            _ => Ok(filter),
        }
    }

    /// `(TEST)` as a pipe of one, or `(VALUES; TEST)` as a pipe of two.
    fn tests(&mut self) -> Parsed {
        self.scanner.require("(")?;
        self.tests += 1;
        let mut parts = vec![self.pipe()?];
        if self.tests > 1 && self.scanner.eat(";") {
            parts.push(self.pipe()?);
        }
        self.tests -= 1;
        self.close(")", Filter::Pipe(parts))
    }

    fn text(&mut self) -> Result<String, SyntaxError> {
        self.scanner.require("(")?;
        let text = self.scanner.quoted()?.ok_or_else(|| self.unsupported("a quoted string"))?;
        self.close(")", text)
    }

    fn close<T>(&mut self, symbol: &str, parsed: T) -> Result<T, SyntaxError> {
        if self.scanner.eat(symbol) { Ok(parsed) } else { Err(self.unsupported(&format!("`{symbol}`"))) }
    }

    fn unsupported(&self, expected: &str) -> SyntaxError {
        let mut error = self.scanner.expected(expected);
        if self.scanner.peek().is_some() {
            error.message += "; only jq's path expressions are supported";
        }
        error
    }
}
