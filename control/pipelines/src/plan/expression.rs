//! The language of `condition.if`: comparisons of names and literals, with `!`, `&&`, `||` and brackets.

use std::cmp::Ordering;
use std::collections::HashMap;

use serde_json::Value;

/// It also bounds how deep the parser and the evaluator recurse.
const MAX_LEN: usize = 500;

const NAMES: &str = "branch, commit, repo, trigger, env.NAME, state.KEY, or stages.NAME. and \
                     status, exit_code or score";

/// The longer of two that start alike comes first.
const COMPARISONS: [(&str, &[Ordering]); 6] = {
    use Ordering::{Equal, Greater, Less};
    [
        ("==", &[Equal]),
        ("!=", &[Less, Greater]),
        ("<=", &[Less, Equal]),
        (">=", &[Greater, Equal]),
        ("<", &[Less]),
        (">", &[Greater]),
    ]
};

pub enum Expression {
    Literal(Value),
    Name(Name),
    Not(Box<Self>),
    Both(Box<[Self; 2]>),
    Either(Box<[Self; 2]>),
    /// It holds for these orders of its sides.
    Compare(&'static [Ordering], Box<[Self; 2]>),
}

pub enum Name {
    /// A field of the run's input.
    Input(String),
    Env(String),
    State(String),
    Stage(usize, Field),
}

#[derive(Clone, Copy)]
pub enum Field {
    Status,
    ExitCode,
    Score,
}

pub fn parse(text: &str, stages: &HashMap<&str, usize>) -> Result<Expression, String> {
    if text.len() > MAX_LEN {
        return Err(format!("there are over {MAX_LEN} bytes; work it out in a stage instead"));
    }
    let mut parser = Parser { rest: text.trim(), stages };
    let expression = parser.either()?;
    parser.rest.is_empty().then_some(expression).ok_or_else(|| parser.expected("==, && or ||"))
}

struct Parser<'a> {
    rest: &'a str,
    stages: &'a HashMap<&'a str, usize>,
}

impl<'a> Parser<'a> {
    fn either(&mut self) -> Result<Expression, String> {
        let left = self.both()?;
        Ok(if self.skip("||") { Expression::Either([left, self.either()?].into()) } else { left })
    }

    fn both(&mut self) -> Result<Expression, String> {
        let left = self.comparison()?;
        Ok(if self.skip("&&") { Expression::Both([left, self.both()?].into()) } else { left })
    }

    fn comparison(&mut self) -> Result<Expression, String> {
        let left = self.term()?;
        Ok(match COMPARISONS.into_iter().find(|(sign, _)| self.skip(sign)) {
            Some((_, orders)) => Expression::Compare(orders, [left, self.term()?].into()),
            None => left,
        })
    }

    fn term(&mut self) -> Result<Expression, String> {
        if self.skip("!") {
            return Ok(Expression::Not(self.term()?.into()));
        }
        if self.skip("(") {
            let inner = self.either()?;
            return self.skip(")").then_some(inner).ok_or_else(|| self.expected("a )"));
        }
        if let Some(quote @ ('\'' | '"')) = self.rest.chars().next() {
            let len = self.rest[1..].find(quote).ok_or("a quote is not closed")?;
            return Ok(Expression::Literal(self.take(len + 2)[1..=len].into()));
        }
        let end = self.rest.find(|it: char| !it.is_alphanumeric() && !"_-.".contains(it));
        match self.take(end.unwrap_or(self.rest.len())) {
            "" => Err(self.expected("a name, a number or text in quotes")),
            word => serde_json::from_str(word)
                .map(Expression::Literal)
                .or_else(|_| self.name(word).map(Expression::Name)),
        }
    }

    fn name(&self, word: &str) -> Result<Name, String> {
        let stage = |path: &str| {
            let (stage, field) = match path.split_once('.')? {
                (stage, "status") => (stage, Field::Status),
                (stage, "exit_code") => (stage, Field::ExitCode),
                (stage, "score") => (stage, Field::Score),
                _ => return None,
            };
            Some(Name::Stage(*self.stages.get(stage)?, field))
        };
        let name = match word.split_once('.') {
            Some(("env", name)) => Some(Name::Env(name.into())),
            Some(("state", key)) => Some(Name::State(key.into())),
            Some(("stages", path)) => stage(path),
            _ => ["branch", "commit", "repo", "trigger"]
                .contains(&word)
                .then(|| Name::Input(word.into())),
        };
        name.ok_or_else(|| format!("{word} is unknown; put text in quotes, or use {NAMES}"))
    }

    fn skip(&mut self, sign: &str) -> bool {
        self.rest.starts_with(sign).then(|| self.take(sign.len())).is_some()
    }

    fn take(&mut self, len: usize) -> &'a str {
        let (taken, rest) = self.rest.split_at(len);
        self.rest = rest.trim_start();
        taken
    }

    fn expected(&self, what: &str) -> String {
        match self.rest {
            "" => format!("{what} is missing at the end"),
            rest => format!("{what} is missing before `{rest:.20}`"),
        }
    }
}

impl Expression {
    /// `look_up` gives null for what is unset. The error says why there is no answer.
    pub fn holds(&self, look_up: &dyn Fn(&Name) -> Result<Value, String>) -> Result<bool, String> {
        Ok(match self.value(look_up)? {
            Value::Null => false,
            Value::Bool(truth) => truth,
            Value::Number(number) => number.as_f64() != Some(0.0),
            Value::String(text) => !["", "0", "false"].contains(&&*text),
            Value::Array(_) | Value::Object(_) => true,
        })
    }

    fn value(&self, look_up: &dyn Fn(&Name) -> Result<Value, String>) -> Result<Value, String> {
        Ok(match self {
            Self::Literal(value) => value.clone(),
            Self::Name(name) => look_up(name)?,
            Self::Not(inner) => (!inner.holds(look_up)?).into(),
            Self::Both(sides) => (sides[0].holds(look_up)? && sides[1].holds(look_up)?).into(),
            Self::Either(sides) => (sides[0].holds(look_up)? || sides[1].holds(look_up)?).into(),
            Self::Compare(orders, sides) => {
                compare(orders, [&sides[0].value(look_up)?, &sides[1].value(look_up)?])?.into()
            }
        })
    }

    /// The stages that it looks at.
    pub fn stages(&self) -> Vec<usize> {
        match self {
            Self::Name(Name::Stage(index, _)) => vec![*index],
            Self::Literal(_) | Self::Name(_) => Vec::new(),
            Self::Not(inner) => inner.stages(),
            Self::Both(sides) | Self::Either(sides) | Self::Compare(_, sides) => {
                sides.iter().flat_map(Self::stages).collect()
            }
        }
    }
}

/// Variables and files hold only text, so text stands for the number or the truth that it spells.
fn compare(orders: &[Ordering], sides: [&Value; 2]) -> Result<bool, String> {
    let number = |side: &Value| side.as_f64().or_else(|| side.as_str()?.trim().parse().ok());
    let by_number = number(sides[0]).zip(number(sides[1])).and_then(|(a, b)| a.partial_cmp(&b));
    if orders.contains(&Ordering::Less) != orders.contains(&Ordering::Greater) {
        let [left, right] = sides.map(Value::to_string);
        let unordered = || format!("{left:.40} and {right:.40} are not both numbers");
        return by_number.map(|order| orders.contains(&order)).ok_or_else(unordered);
    }
    let is_equal = match sides {
        [Value::Number(_), _] | [_, Value::Number(_)] => by_number == Some(Ordering::Equal),
        [Value::Bool(truth), Value::String(text)] | [Value::String(text), Value::Bool(truth)] => {
            text.parse() == Ok(*truth)
        }
        [left, right] => left == right,
    };
    Ok(is_equal == orders.contains(&Ordering::Equal))
}
