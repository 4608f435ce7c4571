//! The Kconfig fragment that defines the guest kernel.

use std::collections::HashSet;

pub(super) const FRAGMENT: &str = include_str!("../../../../guest-kernel-config/x86_64.config");

/// The lines of a Kconfig file that set an option or turn one off.
pub(super) fn options(config: &str) -> impl Iterator<Item = &str> {
    config.lines().map(str::trim_end).filter(|l| l.starts_with("CONFIG_") || unset(l).is_some())
}

/// The options of `fragment` that `config` does not honour.
///
/// Kconfig silently drops an option that is unknown or lacks a dependency, and silently turns on
/// one that another selects.
pub(super) fn rejected(fragment: &str, config: &str) -> Vec<String> {
    let lines: HashSet<&str> = options(config).collect();
    let set: HashSet<&str> =
        lines.iter().filter_map(|line| Some(line.split_once('=')?.0)).collect();
    options(fragment)
        .filter_map(|option| match unset(option) {
            Some(name) => set.contains(name).then(|| format!("{name}=n")),
            None => (!lines.contains(option)).then(|| option.to_owned()),
        })
        .collect()
}

fn unset(line: &str) -> Option<&str> {
    let name = line.strip_prefix("# ")?.strip_suffix(" is not set")?;
    name.starts_with("CONFIG_").then_some(name)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn comments_are_not_options() {
        let fragment = "# Why.\nCONFIG_A=y\n\n# This is not set\n# CONFIG_B is not set\n";
        assert!(options(fragment).eq(["CONFIG_A=y", "# CONFIG_B is not set"]));
    }

    #[test]
    fn dropped_changed_and_selected_options_are_rejected() {
        let fragment = "CONFIG_KEPT=y\nCONFIG_DROPPED=y\nCONFIG_CHANGED=1\n\
                        # CONFIG_SELECTED is not set\n# CONFIG_HIDDEN is not set\n";
        let config = "CONFIG_KEPT=y\nCONFIG_CHANGED=2\nCONFIG_SELECTED=y\n";
        assert_eq!(
            rejected(fragment, config),
            ["CONFIG_DROPPED=y", "CONFIG_CHANGED=1", "CONFIG_SELECTED=n"]
        );
    }

    #[test]
    fn the_fragment_names_each_option_once() {
        let mut seen = HashSet::new();
        for option in options(FRAGMENT) {
            let name = unset(option).or_else(|| option.split('=').next()).unwrap();
            assert!(seen.insert(name), "{name}");
        }
    }
}
