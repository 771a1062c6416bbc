//! What the parsers of JSONPath and jq share: a position in the text, literals, and errors that name a column.

use serde_json::Value;

use crate::place::Comparison;

const MAX_LENGTH: usize = 2048;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("column {column}: {message}")]
pub struct SyntaxError {
    /// In characters, from 1.
    pub column: usize,
    pub message: String,
}

pub(crate) struct Scanner<'a> {
    text: &'a str,
    at: usize,
}

impl<'a> Scanner<'a> {
    pub fn new(text: &'a str) -> Result<Self, SyntaxError> {
        let scanner = Self { text, at: 0 };
        if text.len() > MAX_LENGTH {
            return Err(scanner.error(format!("a path may be at most {MAX_LENGTH} bytes long")));
        }
        Ok(scanner)
    }

    pub fn rest(&self) -> &'a str {
        &self.text[self.at..]
    }

    pub fn peek(&self) -> Option<char> {
        self.rest().chars().next()
    }

    pub fn advance(&mut self) -> Option<char> {
        self.peek().inspect(|c| self.at += c.len_utf8())
    }

    pub fn take_while(&mut self, wanted: impl Fn(char) -> bool) -> &'a str {
        let rest = self.rest();
        let length = rest.find(|c| !wanted(c)).unwrap_or(rest.len());
        self.at += length;
        &rest[..length]
    }

    pub fn skip_space(&mut self) {
        self.take_while(char::is_whitespace);
    }

    /// Passes any space, and then `symbol` if it is next.
    pub fn eat(&mut self, symbol: &str) -> bool {
        self.skip_space();
        let found = self.rest().starts_with(symbol);
        self.at += if found { symbol.len() } else { 0 };
        found
    }

    /// Like `eat`, for a word that must not be the start of a longer one.
    pub fn eat_word(&mut self, word: &str) -> bool {
        self.skip_space();
        self.rest().strip_prefix(word).is_some_and(|after| !after.starts_with(is_word)) && self.eat(word)
    }

    pub fn require(&mut self, symbol: &str) -> Result<(), SyntaxError> {
        if self.eat(symbol) { Ok(()) } else { Err(self.expected(&format!("`{symbol}`"))) }
    }

    pub fn comparison(&mut self) -> Option<Comparison> {
        Comparison::SYMBOLS.into_iter().find(|(symbol, _)| self.eat(symbol)).map(|(_, comparison)| comparison)
    }

    pub fn integer(&mut self) -> Result<Option<i64>, SyntaxError> {
        self.skip_space();
        let start = self.error("expected a whole number");
        match self.take_while(|c| c.is_ascii_digit() || c == '-') {
            "" => Ok(None),
            digits => digits.parse().map(Some).map_err(|_| start),
        }
    }

    /// A string in either kind of quotes, if one is next.
    pub fn quoted(&mut self) -> Result<Option<String>, SyntaxError> {
        self.skip_space();
        let Some(quote @ ('"' | '\'')) = self.peek() else { return Ok(None) };
        self.advance();
        let mut text = String::new();
        loop {
            match self.advance() {
                Some(c) if c == quote => return Ok(Some(text)),
                Some('\\') => text.push(self.escape()?),
                Some(c) => text.push(c),
                None => return Err(self.expected(&format!("a closing {quote}"))),
            }
        }
    }

    fn escape(&mut self) -> Result<char, SyntaxError> {
        match self.advance() {
            Some('n') => Ok('\n'),
            Some('r') => Ok('\r'),
            Some('t') => Ok('\t'),
            Some('u') => {
                let code = self.rest().get(..4).and_then(|digits| u32::from_str_radix(digits, 16).ok());
                let c =
                    code.and_then(char::from_u32).ok_or_else(|| self.expected("four hexadecimal digits"))?;
                self.at += 4;
                Ok(c)
            }
            Some('(') => Err(self.error("string interpolation is not supported")),
            Some(c) => Ok(c),
            None => Err(self.expected("a character after the backslash")),
        }
    }

    /// A string, number, boolean or null, if one is next.
    pub fn literal(&mut self) -> Result<Option<Value>, SyntaxError> {
        if let Some(text) = self.quoted()? {
            return Ok(Some(text.into()));
        }
        if self.rest().starts_with(|c: char| c.is_ascii_digit() || c == '-' || c == '+') {
            let start = self.error("expected a number");
            let digits = self.take_while(|c| c.is_ascii_digit() || "+-.eE".contains(c));
            return digits.trim_start_matches('+').parse().map(Some).map_err(|_| start);
        }
        let words = [("true", true.into()), ("false", false.into()), ("null", Value::Null)];
        Ok(words.into_iter().find(|(word, _)| self.eat_word(word)).map(|(_, value)| value))
    }

    pub fn error(&self, message: impl Into<String>) -> SyntaxError {
        SyntaxError { column: self.text[..self.at].chars().count() + 1, message: message.into() }
    }

    pub fn expected(&self, what: &str) -> SyntaxError {
        let found = self.peek().map_or("the end".into(), |c| format!("`{c}`"));
        self.error(format!("expected {what}, found {found}"))
    }
}

pub(crate) fn is_word(c: char) -> bool {
    c.is_alphanumeric() || c == '_'
}
