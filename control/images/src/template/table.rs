//! The names that need no reference, and what they stand for.

use super::bootstrap::Recipe;

const DEBIAN_12: &str = "bookworm";
pub(super) const DEBIAN_13: &str = "trixie";

pub(super) struct Template {
    pub(super) name: &'static str,
    /// An official image that has bash, git, curl and CA roots, if there is one.
    pub(super) reference: Option<&'static str>,
    /// How to make its like where no registry answers, if Debian has that version.
    pub(super) recipe: Option<Recipe>,
}

const MINIMAL: Template = Template {
    name: "minimal",
    reference: Some("buildpack-deps:trixie-scm"),
    recipe: Some(Recipe::PLAIN),
};
const NODE_20: Template = Template {
    name: "node-20",
    reference: Some("node:20"),
    recipe: Some(Recipe { packages: &["nodejs", "npm"], ..Recipe::PLAIN }),
};
const NODE_22: Template = Template { name: "node-22", reference: Some("node:22"), recipe: None };
const PYTHON_311: Template = Template {
    name: "python-311",
    reference: Some("python:3.11"),
    recipe: Some(Recipe {
        release: DEBIAN_12,
        packages: &["python-is-python3", "python3", "python3-pip", "python3-venv"],
        // With this file, pip refuses to install outside a virtual environment.
        excluded: &["/usr/lib/python3*/EXTERNALLY-MANAGED"],
        ..Recipe::PLAIN
    }),
};
const PYTHON_312: Template =
    Template { name: "python-312", reference: Some("python:3.12"), recipe: None };
const GO_122: Template = Template { name: "go-122", reference: Some("golang:1.22"), recipe: None };
const DESKTOP: Template = Template {
    name: "desktop",
    reference: None,
    recipe: Some(Recipe {
        packages: &["chromium", "fonts-dejavu-core", "openbox", "scrot", "xdotool", "xvfb"],
        script: Some(include_str!("desktop.sh")),
        ..Recipe::PLAIN
    }),
};

/// What a name asks for.
pub(crate) struct Choice {
    pub(super) name: &'static str,
    pub(super) template: &'static Template,
    /// An alias names no version, so it may settle for an older one.
    pub(super) stand_in: Option<&'static Template>,
}

pub(super) static CHOICES: [Choice; 11] = [
    Choice::exactly(&MINIMAL),
    Choice::exactly(&NODE_20),
    Choice::exactly(&NODE_22),
    Choice::exactly(&PYTHON_311),
    Choice::exactly(&PYTHON_312),
    Choice::exactly(&GO_122),
    Choice::exactly(&DESKTOP),
    Choice { name: "node", template: &NODE_22, stand_in: Some(&NODE_20) },
    Choice { name: "python", template: &PYTHON_312, stand_in: Some(&PYTHON_311) },
    Choice { name: "gui", template: &DESKTOP, stand_in: None },
    Choice { name: "computer", template: &DESKTOP, stand_in: None },
];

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

/// Whether `name` is the template that has `start-desktop`, or an alias of that.
pub fn is_desktop(name: &str) -> bool {
    Choice::named(name).is_some_and(|choice| choice.template.name == DESKTOP.name)
}

pub(crate) fn names() -> impl Iterator<Item = &'static str> {
    CHOICES.iter().map(|choice| choice.name)
}
