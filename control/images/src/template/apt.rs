//! The host's own apt settings, which say how this machine reaches Debian.

use std::process::Command;

/// The lines of `sources.list` for the image, on the mirrors that the host uses.
///
/// Empty if the host knows no Debian mirror; mmdebstrap then has defaults.
pub(super) fn sources(release: &str) -> Vec<String> {
    let format = "$(LABEL) $(REPO_URI)";
    let targets = query("apt-get", &["indextargets", "--format", format, "Origin: Debian"]);
    sources_from(&targets, release)
}

fn sources_from(targets: &str, release: &str) -> Vec<String> {
    let mirror = |label| {
        let mut uris = targets.lines().filter_map(|line| line.strip_prefix(label));
        // The guest reads these lines too. It has no use for the host's files, and no right to
        // its passwords.
        uris.find(|uri| uri.starts_with("http") && !uri.contains('@'))
    };
    let Some(main) = mirror("Debian ") else { return Vec::new() };
    let mut sources =
        vec![format!("deb {main} {release} main"), format!("deb {main} {release}-updates main")];
    sources
        .extend(mirror("Debian-Security ").map(|uri| format!("deb {uri} {release}-security main")));
    sources
}

/// Hands on the host's proxies, and its leave to use a mirror that is frozen in time.
pub(super) fn inherit_settings(mmdebstrap: &mut Command) {
    for scheme in ["http", "https"] {
        let proxy = setting(&format!("Acquire::{scheme}::Proxy")).filter(|p| p.contains("://"));
        mmdebstrap.envs(proxy.map(|proxy| (format!("{scheme}_proxy"), proxy)));
    }
    for name in ["Acquire::Check-Valid-Until", "Acquire::Check-Date"] {
        mmdebstrap.args(setting(name).map(|value| format!("--aptopt={name} \"{value}\"")));
    }
}

fn setting(name: &str) -> Option<String> {
    let values = query("apt-config", &["dump", "--format", "%v%n", name]);
    values.lines().next().filter(|value| !value.is_empty()).map(str::to_owned)
}

/// A host that cannot answer has no settings to hand on.
fn query(program: &str, arguments: &[&str]) -> String {
    let output = Command::new(program).args(arguments).output();
    output.map(|output| String::from_utf8_lossy(&output.stdout).into_owned()).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_hosts_mirrors_serve_the_images_release() {
        let targets = "Debian Backports http://b.test/\nDebian-Security http://s.test/\n\
                       Debian http://m.test/\n";
        assert_eq!(
            sources_from(targets, "trixie"),
            [
                "deb http://m.test/ trixie main",
                "deb http://m.test/ trixie-updates main",
                "deb http://s.test/ trixie-security main",
            ]
        );
    }

    #[test]
    fn local_files_and_passwords_stay_out_of_the_image() {
        let targets = "Debian mirror+file:/etc/apt/mirrors\nDebian https://me:secret@m.test/\n";
        assert_eq!(sources_from(targets, "trixie"), [""; 0]);
    }
}
