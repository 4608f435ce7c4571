//! Splits a shell line into simple commands, and those into words without their quotes.

use std::mem::take;
use std::str::Chars;

#[derive(Default)]
pub struct Simple {
    pub words: Vec<String>,
    /// The files after `<` and `>`.
    pub redirects: Vec<String>,
    /// What is in each `$(…)` and between backticks.
    pub substitutions: Vec<String>,
    /// Its here-document.
    pub input: Option<String>,
}

/// What the next word is.
#[derive(Clone, Copy, Default)]
enum Role {
    #[default]
    Argument,
    Redirect,
    Delimiter,
}

#[derive(Default)]
struct Splitter {
    done: Vec<Simple>,
    current: Simple,
    word: Option<String>,
    role: Role,
    /// The here-documents that begin on the next line: whose each is, and what ends it.
    documents: Vec<(usize, String)>,
}

pub fn split(line: &str) -> Vec<Simple> {
    let (mut splitter, mut rest, mut in_quotes) = (Splitter::default(), line.chars(), false);
    while let Some(next) = rest.next() {
        match next {
            '\\' => splitter.word().extend(rest.next().filter(|&escaped| escaped != '\n')),
            '"' => {
                in_quotes = !in_quotes;
                splitter.word();
            }
            '`' => splitter.current.substitutions.push(until(&mut rest, '`')),
            '$' if skip(&mut rest, "(") => {
                splitter.current.substitutions.push(bracketed(&mut rest))
            }
            _ if in_quotes => splitter.word().push(next),
            '\'' => *splitter.word() += &until(&mut rest, '\''),
            '#' if splitter.word.is_none() => {
                until(&mut rest, '\n');
                splitter.end_line(&mut rest);
            }
            '\n' => splitter.end_line(&mut rest),
            ';' | '&' | '|' | '(' | ')' => splitter.end_command(),
            '<' | '>' => {
                splitter.end_word();
                let is_document = next == '<' && !skip(&mut rest, "<<") && skip(&mut rest, "<");
                skip(&mut rest, if is_document { "-" } else { "&" });
                splitter.role = if is_document { Role::Delimiter } else { Role::Redirect };
            }
            _ if next.is_ascii_whitespace() => splitter.end_word(),
            _ => splitter.word().push(next),
        }
    }
    splitter.end_command();
    splitter.done
}

impl Splitter {
    fn word(&mut self) -> &mut String {
        self.word.get_or_insert_default()
    }

    fn end_word(&mut self) {
        let Some(word) = self.word.take() else { return };
        match take(&mut self.role) {
            Role::Argument => self.current.words.push(word),
            Role::Redirect => self.current.redirects.push(word),
            Role::Delimiter => self.documents.push((self.done.len(), word)),
        }
    }

    fn end_command(&mut self) {
        self.end_word();
        self.role = Role::Argument;
        self.done.push(take(&mut self.current));
    }

    fn end_line(&mut self, rest: &mut Chars<'_>) {
        self.end_command();
        for (owner, delimiter) in take(&mut self.documents) {
            let mut document = String::new();
            while !rest.as_str().is_empty() {
                let line = until(rest, '\n');
                if line.trim() == delimiter {
                    break;
                }
                document += &(line + "\n");
            }
            self.done[owner].input = Some(document);
        }
    }
}

/// Takes `prefix`, if that comes next.
fn skip(rest: &mut Chars<'_>, prefix: &str) -> bool {
    rest.as_str().strip_prefix(prefix).map(|after| *rest = after.chars()).is_some()
}

fn until(rest: &mut Chars<'_>, end: char) -> String {
    rest.take_while(|&next| next != end).collect()
}

/// Up to the bracket that closes one which is open.
fn bracketed(rest: &mut Chars<'_>) -> String {
    let mut depth = 1;
    let is_inside = |next: &char| {
        depth += i32::from(*next == '(') - i32::from(*next == ')');
        depth > 0
    };
    rest.take_while(is_inside).collect()
}
