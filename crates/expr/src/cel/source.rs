//! From text to the `cel` crate's tree.
//!
//! The parser limits only bracket nesting, while `a+a+a…` or `a.b.c…` builds a tree as deep as it is long, which
//! it then clones recursively. So the depth is estimated from the tokens before the parser sees them.

use cel::IdedExpr;
use cel::parser::pratt_parser::{Lexer, PrattParser, TokenKind};

use super::CelError;

const MAX_LENGTH: usize = 16 << 10;
const MAX_DEPTH: usize = 96;

pub(super) struct Source<'a> {
    text: &'a str,
    /// Each token with its offset, without space and comments.
    tokens: Vec<(usize, &'a str)>,
}

/// One pair of brackets. Its terms are what `,`, `&&` and `||` separate, since those build shallow trees.
#[derive(Default)]
struct Level {
    operators: usize,
    inner: usize,
    deepest_term: usize,
    choices: usize,
}

impl Level {
    fn depth(&self) -> usize {
        1 + self.choices + self.deepest_term.max(self.operators + self.inner)
    }
}

impl<'a> Source<'a> {
    pub fn read(text: &'a str) -> Result<Self, CelError> {
        let mut source = Self { text, tokens: Vec::new() };
        if text.len() > MAX_LENGTH {
            return Err(source.error(0, format!("an expression may be at most {MAX_LENGTH} bytes long")));
        }
        let mut lexer = Lexer::new(text);
        loop {
            let token = lexer.lex();
            match (token.kind, text.get(token.start..token.end)) {
                (TokenKind::TokEnd, _) => return Ok(source),
                (TokenKind::TokError, _) | (_, None) => {
                    let message = lexer.get_error().map_or("unexpected character", |error| &error.message);
                    return Err(source.error(token.start, message.into()));
                }
                (TokenKind::TokWhitespace | TokenKind::TokComment, _) => {}
                (_, Some(word)) => source.tokens.push((token.start, word)),
            }
        }
    }

    pub fn parse(&self) -> Result<IdedExpr, CelError> {
        self.check_depth()?;
        let parser = PrattParser::new().enable_optional_syntax(true).enable_ident_escape_syntax(true);
        parser.error_recovery_limit(1).parse(self.text).map_err(|refusal| {
            let first = refusal.errors.iter().find(|error| error.pos.0 > 0).or(refusal.errors.first());
            CelError {
                position: first.map(|error| (error.pos.0.max(1) as usize, error.pos.1.max(1) as usize)),
                message: first.map_or("", |error| error.msg.trim_start_matches("Syntax error: ")).into(),
            }
        })
    }

    fn check_depth(&self) -> Result<(), CelError> {
        let (mut outer, mut level) = (Vec::new(), Level::default());
        for &(at, word) in &self.tokens {
            match word {
                "(" | "[" | "{" => {
                    level.operators += usize::from(word != "(");
                    outer.push(std::mem::take(&mut level));
                }
                ")" | "]" | "}" => {
                    let inner = level.depth();
                    level = outer.pop().ok_or_else(|| self.error(at, format!("`{word}` closes nothing")))?;
                    level.inner = level.inner.max(inner);
                }
                "," | "&&" | "||" => {
                    level.deepest_term = level.deepest_term.max(level.operators + level.inner);
                    (level.operators, level.inner) = (0, 0);
                }
                "?" => level.choices += 1,
                "." | "+" | "-" | "*" | "/" | "%" | "!" | "==" | "!=" | "<" | "<=" | ">" | ">=" | "in" => {
                    level.operators += 1;
                }
                _ => {}
            }
            let open: usize = outer.iter().map(|level| 1 + level.choices + level.operators).sum();
            if open + level.depth() > MAX_DEPTH {
                return Err(self.error(at, format!("an expression may nest at most {MAX_DEPTH} deep")));
            }
        }
        Ok(())
    }

    /// An error at the first use of a name as a function, or as a variable. The tree holds no positions.
    pub fn error_at(&self, name: &str, called: bool, message: String) -> CelError {
        let word = |index: usize| self.tokens.get(index).map(|(_, word)| *word);
        let found = (0..self.tokens.len()).find(|&index| {
            word(index) == Some(name)
                && (word(index + 1) == Some("(")) == called
                && (called || word(index.wrapping_sub(1)) != Some("."))
        });
        self.error(found.map_or(0, |index| self.tokens[index].0), message)
    }

    fn error(&self, offset: usize, message: String) -> CelError {
        let before = self.text.get(..offset).unwrap_or_default();
        let column = before.chars().rev().take_while(|c| *c != '\n').count() + 1;
        CelError { position: Some((before.matches('\n').count() + 1, column)), message }
    }
}
