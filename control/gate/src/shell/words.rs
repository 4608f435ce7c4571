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
    /// Whether `&&` follows it.
    pub is_chained: bool,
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
    is_quoted: bool,
    /// Those that begin on the next line.
    documents: Vec<Document>,
}

struct Document {
    /// The number of its command.
    owner: usize,
    delimiter: String,
    is_expanded: bool,
}

pub fn split(line: &str) -> Vec<Simple> {
    let (mut splitter, mut rest, mut in_quotes) = (Splitter::default(), line.chars(), false);
    while let Some(next) = rest.next() {
        splitter.is_quoted |= matches!(next, '\\' | '"' | '\'');
        if let Some(script) = substitution(next, &mut rest) {
            splitter.current.substitutions.push(script);
            // What it prints is as unknown as a variable.
            *splitter.word() += "$_";
            continue;
        }
        match next {
            '\\' => splitter.word().extend(rest.next().filter(|&escaped| escaped != '\n')),
            '"' => {
                in_quotes = !in_quotes;
                splitter.word();
            }
            _ if in_quotes => splitter.word().push(next),
            '\'' => *splitter.word() += &until(&mut rest, '\''),
            '#' if splitter.word.is_none() => {
                until(&mut rest, '\n');
                splitter.end_line(&mut rest);
            }
            '\n' => splitter.end_line(&mut rest),
            '&' if skip(&mut rest, "&") => {
                splitter.current.is_chained = true;
                splitter.end_command();
            }
            ';' | '&' | '|' | '(' | ')' => splitter.end_command(),
            '<' | '>' => {
                // As in `2>log`, where the number is no argument.
                splitter.word.take_if(|word| word.parse::<u8>().is_ok());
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
        let is_expanded = !take(&mut self.is_quoted);
        let Some(word) = self.word.take() else { return };
        match take(&mut self.role) {
            Role::Argument => self.current.words.push(word),
            Role::Redirect => self.current.redirects.push(word),
            Role::Delimiter => {
                self.documents.push(Document {
                    owner: self.done.len(),
                    delimiter: word,
                    is_expanded,
                });
            }
        }
    }

    fn end_command(&mut self) {
        self.end_word();
        self.role = Role::Argument;
        self.done.push(take(&mut self.current));
    }

    fn end_line(&mut self, rest: &mut Chars<'_>) {
        self.end_command();
        for Document { owner, delimiter, is_expanded } in take(&mut self.documents) {
            let mut document = String::new();
            while !rest.as_str().is_empty() {
                let line = until(rest, '\n');
                if line.trim() == delimiter {
                    break;
                }
                document += &(line + "\n");
            }
            let mut text = document.chars();
            while let Some(next) = text.next().filter(|_| is_expanded) {
                if next == '\\' {
                    text.next();
                }
                self.done[owner].substitutions.extend(substitution(next, &mut text));
            }
            self.done[owner].input = Some(document);
        }
    }
}

/// Takes the script of a `$(…)` or between backticks, if `first` opens one.
fn substitution(first: char, rest: &mut Chars<'_>) -> Option<String> {
    match first {
        '`' => Some(until(rest, '`')),
        '$' if skip(rest, "(") => Some(bracketed(rest)),
        _ => None,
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
