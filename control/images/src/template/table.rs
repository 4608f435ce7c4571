//! The names that need no reference, and what they stand for.

use super::bootstrap::Recipe;

const DEBIAN_12: &str = "bookworm";
pub(super) const DEBIAN_13: &str = "trixie";

pub(super) struct Template {
    pub(super) name: &'static str,
    /// An official image that has bash, git, curl and CA roots.
    pub(super) reference: &'static str,
    /// How to make its like where no registry answers, if Debian has that version.
    pub(super) recipe: Option<Recipe>,
}

const MINIMAL: Template = Template {
    name: "minimal",
    reference: "buildpack-deps:trixie-scm",
    recipe: Some(Recipe { release: DEBIAN_13, packages: &[], excluded: &[] }),
};
const NODE_20: Template = Template {
    name: "node-20",
    reference: "node:20",
    recipe: Some(Recipe { release: DEBIAN_13, packages: &["nodejs", "npm"], excluded: &[] }),
};
const NODE_22: Template = Template { name: "node-22", reference: "node:22", recipe: None };
const PYTHON_311: Template = Template {
    name: "python-311",
    reference: "python:3.11",
    recipe: Some(Recipe {
        release: DEBIAN_12,
        packages: &["python-is-python3", "python3", "python3-pip", "python3-venv"],
        // With this file, pip refuses to install outside a virtual environment.
        excluded: &["/usr/lib/python3*/EXTERNALLY-MANAGED"],
    }),
};
const PYTHON_312: Template =
    Template { name: "python-312", reference: "python:3.12", recipe: None };
const GO_122: Template = Template { name: "go-122", reference: "golang:1.22", recipe: None };

/// What a name asks for.
pub(crate) struct Choice {
    pub(super) name: &'static str,
    pub(super) template: &'static Template,
    /// An alias names no version, so it may settle for an older one.
    pub(super) stand_in: Option<&'static Template>,
}

pub(super) static CHOICES: [Choice; 8] = [
    Choice::exactly(&MINIMAL),
    Choice::exactly(&NODE_20),
    Choice::exactly(&NODE_22),
    Choice::exactly(&PYTHON_311),
    Choice::exactly(&PYTHON_312),
    Choice::exactly(&GO_122),
    Choice { name: "node", template: &NODE_22, stand_in: Some(&NODE_20) },
    Choice { name: "python", template: &PYTHON_312, stand_in: Some(&PYTHON_311) },
];

/// Clients of the hosted product know these.
const UNSUPPORTED: [&str; 3] = ["computer", "desktop", "gui"];

impl Choice {
    const fn exactly(template: &'static Template) -> Self {
        Self { name: template.name, template, stand_in: None }
    }

    pub(crate) fn named(name: &str) -> Option<&'static Self> {
        CHOICES.iter().find(|choice| choice.name == name)
    }
}

/// Whether `name` is a template, or an alias of one.
pub fn is_template(name: &str) -> bool {
    Choice::named(name).is_some()
}

pub(crate) fn is_unsupported(name: &str) -> bool {
    UNSUPPORTED.contains(&name)
}

pub(crate) fn names() -> impl Iterator<Item = &'static str> {
    CHOICES.iter().map(|choice| choice.name)
}
