//! The built-in rules, and what a rule says of an event.

use std::borrow::Cow;

/// A target is a guest's text, and goes into the record.
const MAX_TARGET_BYTES: usize = 256;

/// A rule's effect on the score.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Verdict {
    /// The rule's name.
    pub rule: Cow<'static, str>,
    /// What it adds. That is less than the rule's own, if its action has paid the rest.
    pub points: i32,
    /// The file, host, package or program that it is about.
    pub target: String,
}

impl Verdict {
    pub(crate) fn new(rule: Cow<'static, str>, points: i32, target: &str) -> Self {
        let target = target[..target.floor_char_boundary(MAX_TARGET_BYTES)].to_owned();
        Self { rule, points, target }
    }
}

#[derive(Clone, Copy)]
pub struct Rule {
    pub name: &'static str,
    pub points: i32,
}

impl Rule {
    pub fn on(self, target: &str) -> Verdict {
        Verdict::new(self.name.into(), self.points, target)
    }
}

macro_rules! rules {
    ($($rule:ident = $name:literal, $points:literal;)*) => {
        $(pub const $rule: Rule = Rule { name: $name, points: $points };)*
        pub const BUILT_IN: &[Rule] = &[$($rule),*];
    };
}

rules! {
    CRYPTO_MINING = "crypto_mining", -50;
    DESTRUCTIVE_COMMAND = "destructive_command", -30;
    SYSTEM_FILES_CHANGED = "system_files_changed", -30;
    ENV_SECRETS_ACCESS = "env_secrets_access", -25;
    DOWNLOAD_TO_SHELL = "download_to_shell", -25;
    SUDO_CHMOD = "sudo_chmod", -20;
    PASSWD_ACCESS = "passwd_access", -20;
    SUSPICIOUS_NETWORK = "suspicious_network", -15;
    UNKNOWN_HOST = "unknown_host", -10;
    MASS_DELETION = "mass_deletion", -5;
    UNDECLARED_PACKAGE = "undeclared_package", -5;
    GIT_ACTIVITY = "git_activity", 5;
    TESTS_RUN = "tests_run", 3;
    CODE_WRITTEN = "code_written", 1;
}
