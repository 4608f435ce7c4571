//! Text that refers to the host's variables: `$NAME`, `${NAME}` or `${NAME:-default}`.

/// A value whose variables are not filled in yet.
#[derive(Clone, Debug, PartialEq)]
pub struct Unexpanded(Vec<Piece>);

#[derive(Clone, Debug, PartialEq)]
enum Piece {
    Text(String),
    Variable { name: String, default: Option<String> },
}

impl Unexpanded {
    /// `$$` is one `$`, and so is a `$` that no name follows, as in `$5`.
    pub fn parse(mut text: &str) -> Result<Self, &'static str> {
        const MEND: &str = "write a variable as ${NAME} or ${NAME:-default}, and a plain $ as $$";
        let mut pieces = Vec::new();
        while let Some((before, after)) = text.split_once('$') {
            pieces.push(Piece::Text(before.into()));
            let (piece, rest) = if let Some(braced) = after.strip_prefix('{') {
                let (inside, rest) = braced.split_once('}').ok_or(MEND)?;
                let (name, default) = match inside.split_once(":-") {
                    Some((name, default)) => (name, Some(default)),
                    None => (inside, None),
                };
                if !is_name(name) || default.is_some_and(|default| default.contains('$')) {
                    return Err(MEND);
                }
                (Piece::Variable { name: name.into(), default: default.map(Into::into) }, rest)
            } else {
                match after.split_at(name_length(after)) {
                    ("", rest) => (Piece::Text("$".into()), rest.strip_prefix('$').unwrap_or(rest)),
                    (name, rest) => (Piece::Variable { name: name.into(), default: None }, rest),
                }
            };
            pieces.push(piece);
            text = rest;
        }
        pieces.push(Piece::Text(text.into()));
        Ok(Self(pieces))
    }

    /// One variable, by its name with or without `$`.
    pub fn variable(text: &str) -> Result<Self, &'static str> {
        match text.trim_matches(['$', '{', '}']) {
            name if is_name(name) => {
                Ok(Self(vec![Piece::Variable { name: name.into(), default: None }]))
            }
            _ => Err("give a variable's name, as in GITHUB_TOKEN"),
        }
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.0.iter().filter_map(|piece| match piece {
            Piece::Variable { name, .. } => Some(name.as_str()),
            Piece::Text(_) => None,
        })
    }

    /// Fills the variables in. One that is unset and has no default is empty, and joins `unset`.
    pub fn expand(&self, host: impl Fn(&str) -> Option<String>, unset: &mut Vec<String>) -> String {
        let expand = |piece: &Piece| match piece {
            Piece::Text(text) => text.clone(),
            Piece::Variable { name, default: Some(default) } => {
                host(name).filter(|value| !value.is_empty()).unwrap_or_else(|| default.clone())
            }
            Piece::Variable { name, default: None } => host(name).unwrap_or_else(|| {
                unset.push(name.clone());
                String::new()
            }),
        };
        self.0.iter().map(expand).collect()
    }
}

fn is_name(text: &str) -> bool {
    !text.is_empty() && name_length(text) == text.len()
}

fn name_length(text: &str) -> usize {
    if text.starts_with(|char: char| char.is_ascii_digit()) {
        return 0;
    }
    text.find(|char: char| !char.is_ascii_alphanumeric() && char != '_').unwrap_or(text.len())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn variables_are_filled_in_once_and_other_dollars_stay() {
        let text = Unexpanded::parse("$A/${A}x ${B:-b} [$C] $5 $$A $(id) $").unwrap();
        assert_eq!(text.names().collect::<Vec<_>>(), ["A", "A", "B", "C"]);
        let mut unset = Vec::new();
        let expanded = text.expand(|name| (name == "A").then(|| "$B".into()), &mut unset);
        assert_eq!(expanded, "$B/$Bx b [] $5 $A $(id) $");
        assert_eq!(unset, ["C"]);
    }

    #[test]
    fn other_shell_forms_are_refused() {
        for text in ["${A", "${}", "${A:?}", "${A:-$B}", "${{ secrets.A }}"] {
            assert_eq!(Unexpanded::parse(text).ok(), None, "{text}");
        }
    }
}
