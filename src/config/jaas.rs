//! The syntax of a JAAS login file: `Section { module flag name="value" ...; ... };`.
//!
//! Errors give a line and never quote the text, which holds passwords.

use std::iter::Peekable;
use std::vec;

const FLAGS: [&str; 4] = ["required", "requisite", "sufficient", "optional"];

pub(super) struct Section {
    pub name: String,
    pub modules: Vec<Module>,
}

pub(super) struct Module {
    pub class: String,
    pub options: Vec<(String, String)>,
}

impl Module {
    pub fn option(&self, name: &str) -> Option<&str> {
        self.options.iter().rfind(|(own, _)| own == name).map(|(_, value)| value.as_str())
    }
}

#[derive(Debug, PartialEq, Eq)]
pub(super) struct SyntaxError {
    pub line: usize,
    pub problem: &'static str,
}

#[derive(PartialEq)]
enum Token {
    Text(String),
    Mark(char),
}

pub(super) fn parse(text: &str) -> Result<Vec<Section>, SyntaxError> {
    let text = text.replace("\r\n", "\n").replace('\r', "\n");
    let mut parser = Parser { tokens: tokens(&text)?.into_iter().peekable(), line: 1 };
    let mut sections: Vec<Section> = Vec::new();
    while parser.tokens.peek().is_some() {
        let name = parser.text("expected the name of a section")?;
        if sections.iter().any(|earlier| earlier.name == name) {
            return Err(parser.error("this section comes twice; join the two"));
        }
        sections.push(Section { name, modules: parser.modules()? });
    }
    Ok(sections)
}

struct Parser {
    tokens: Peekable<vec::IntoIter<(usize, Token)>>,
    /// That of the last token taken.
    line: usize,
}

impl Parser {
    fn modules(&mut self) -> Result<Vec<Module>, SyntaxError> {
        if !self.skip('{') {
            return Err(self.error("expected { after the name of a section"));
        }
        let mut modules = Vec::new();
        while !self.skip('}') {
            modules.push(self.module()?);
        }
        self.skip(';');
        Ok(modules)
    }

    fn module(&mut self) -> Result<Module, SyntaxError> {
        const NO_FLAG: &str =
            "expected a login module and `required`; only a module's last option ends with ;";
        let class = self.text("expected a login module, or the } that ends the section")?;
        let flag = self.text(NO_FLAG)?;
        if !FLAGS.iter().any(|known| known.eq_ignore_ascii_case(&flag)) {
            return Err(self.error(NO_FLAG));
        }
        let mut options = Vec::new();
        while !self.skip(';') && !matches!(self.tokens.peek(), Some((_, Token::Mark('}')))) {
            const NO_OPTION: &str = "expected name=\"value\", or the ; that ends the module";
            let name = self.text(NO_OPTION)?;
            if !self.skip('=') {
                return Err(self.error(NO_OPTION));
            }
            options.push((name, self.text(NO_OPTION)?));
        }
        Ok(Module { class, options })
    }

    fn skip(&mut self, mark: char) -> bool {
        let taken = self.tokens.next_if(|(_, token)| *token == Token::Mark(mark));
        taken.inspect(|(line, _)| self.line = *line).is_some()
    }

    fn text(&mut self, otherwise: &'static str) -> Result<String, SyntaxError> {
        match self.tokens.next().inspect(|(line, _)| self.line = *line) {
            Some((_, Token::Text(text))) => Ok(text),
            _ => Err(self.error(otherwise)),
        }
    }

    fn error(&self, problem: &'static str) -> SyntaxError {
        SyntaxError { line: self.line, problem }
    }
}

/// Each token with its line.
fn tokens(mut rest: &str) -> Result<Vec<(usize, Token)>, SyntaxError> {
    let (mut tokens, mut line) = (Vec::new(), 1);
    while let Some(first) = rest.chars().next() {
        let error = |problem| SyntaxError { line, problem };
        let after = &rest[first.len_utf8()..];
        let (token, after) = match first {
            _ if first.is_whitespace() => (None, after),
            _ if first == '#' || rest.starts_with("//") => {
                (None, after.trim_start_matches(|c| c != '\n'))
            }
            '/' if after.starts_with('*') => {
                (None, after[1..].split_once("*/").ok_or(error("this comment has no */"))?.1)
            }
            '{' | '}' | '=' | ';' => (Some(Token::Mark(first)), after),
            '"' => {
                let (text, after) = unquote(after).ok_or(error("this string has no closing \""))?;
                (Some(Token::Text(text)), after)
            }
            // Taken as part of a password, they would lock its user out with no hint of why.
            '\'' | '‘' | '“' | '”' => {
                return Err(error("write strings in plain double quotes"));
            }
            _ => {
                let ends = |&(at, c): &(usize, char)| {
                    c.is_whitespace()
                        || "{}=;\"".contains(c)
                        || ["//", "/*"].iter().any(|comment| rest[at..].starts_with(comment))
                };
                let end = rest.char_indices().find(ends).map_or(rest.len(), |(at, _)| at);
                (Some(Token::Text(rest[..end].into())), &rest[end..])
            }
        };
        tokens.extend(token.map(|token| (line, token)));
        line += rest[..rest.len() - after.len()].matches('\n').count();
        rest = after;
    }
    Ok(tokens)
}

/// The string up to its closing quote, with Java's escapes, and what follows it.
fn unquote(text: &str) -> Option<(String, &str)> {
    let (mut string, mut chars) = (String::new(), text.chars());
    loop {
        string.push(match chars.next()? {
            '"' => return Some((string, chars.as_str())),
            '\n' => return None,
            '\\' => match chars.next()? {
                'a' => '\x07',
                'b' => '\x08',
                'f' => '\x0c',
                'n' => '\n',
                'r' => '\r',
                't' => '\t',
                'v' => '\x0b',
                first @ '0'..='7' => {
                    let more = chars.clone().take(if first <= '3' { 2 } else { 1 });
                    let more: Vec<_> = more.map_while(|c| c.to_digit(8)).collect();
                    chars = chars.as_str()[more.len()..].chars();
                    char::from_u32(more.iter().fold(first.to_digit(8)?, |code, d| 8 * code + d))?
                }
                other => other,
            },
            other => other,
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn options_are_read_as_java_reads_them() {
        let text = "// Server {\n/* Server { */ A { M required a=\"x\\\"/*\\t\\101\\q\"\n\
                    b = true// c\n \"user_a@b\"=\"\"; N OPTIONAL; };";
        let sections = parse(text).unwrap();
        assert_eq!(sections.len(), 1);
        let [first, second] = &sections[0].modules[..] else { panic!("not two modules") };
        assert_eq!(first.option("a"), Some("x\"/*\tAq"));
        assert_eq!((first.option("b"), first.option("user_a@b")), (Some("true"), Some("")));
        assert_eq!((second.class.as_str(), second.options.len()), ("N", 0));
    }

    #[test]
    fn a_mistake_is_given_its_line() {
        for (text, line) in [
            ("A {\r\nM required\r\na=\"x;\r\n};", 3),
            ("A {\nM required\na=\"x\";\nb=\"y\";\n};", 4),
            ("A {\nM\na=b;\n};", 3),
            ("A {\nM required a='x';\n};", 2),
            ("A {};\n\nA {};", 3),
            ("A {\nM required;", 2),
            ("\n/* A {};", 2),
        ] {
            assert_eq!(parse(text).err().map(|error| error.line), Some(line), "{text}");
        }
    }
}
