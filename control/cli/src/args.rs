//! The command line.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use caged::{Isolation, Network};
use clap::{Args, Parser, Subcommand, ValueEnum};

/// Runs commands in a sandbox, and keeps a signed record of what they did.
#[derive(Parser)]
#[command(name = "caged", version)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
pub enum Command {
    /// Run a command in a new sandbox, then destroy it and print its receipt
    Run(Box<RunArgs>),
    /// List sessions, the newest first
    Sessions(SessionsArgs),
    /// List what happened in a session
    Replay(ReplayArgs),
    /// Show a session's signed summary
    Receipt(ReceiptArgs),
    /// Check a session's events against its receipt
    Verify(VerifyArgs),
    /// Check what this host needs, and say how to mend it
    Doctor {
        /// Print a JSON array
        #[arg(long)]
        json: bool,
    },
    /// Manage the guest kernel
    #[command(subcommand)]
    Kernel(KernelCommand),
    /// Manage root images
    #[command(subcommand)]
    Image(ImageCommand),
}

#[derive(Subcommand)]
pub enum KernelCommand {
    /// Build the guest kernel unless it is cached, and print its path
    Build {
        /// A Linux 6.12 source tarball, instead of the distribution's source package
        #[arg(long, value_name = "TARBALL")]
        source: Option<PathBuf>,
    },
}

#[derive(Subcommand)]
pub enum ImageCommand {
    /// Build a template unless it is cached, and print its digest
    Pull {
        /// The template's name
        template: String,
    },
}

#[derive(Args)]
pub struct RunArgs {
    /// A name that works wherever an id does
    #[arg(long)]
    pub name: Option<String>,
    /// vm, container, or auto: a container only where KVM cannot boot Linux
    #[arg(long, default_value = "auto")]
    pub isolation: Isolation,
    /// The root image [default: minimal]
    #[arg(long)]
    pub template: Option<String>,
    /// Your own vmlinux or bzImage, for a microVM
    #[arg(long, value_name = "PATH")]
    pub kernel: Option<PathBuf>,
    /// Processors, from 1 to 8 [default: 2]
    #[arg(long, value_name = "N", value_parser = cpus)]
    pub cpus: Option<u8>,
    /// Memory in MiB, or with a unit as in 2GB, from 128 MiB to 8 GiB [default: 512]
    #[arg(long, value_name = "SIZE", value_parser = memory_mib)]
    pub memory: Option<u32>,
    /// The writable disk in GiB, from 1 to 50 [default: 5]
    #[arg(long, value_name = "SIZE", value_parser = disk_gib)]
    pub disk: Option<u32>,
    /// What the sandbox may reach [default: full, or allowlist if one is given]
    #[arg(long, value_name = "MODE")]
    network: Option<Mode>,
    /// Names, *.names, addresses or CIDR ranges, each with an optional :port; join them with commas
    #[arg(long, value_name = "HOSTS", value_delimiter = ',')]
    allowlist: Option<Vec<String>>,
    /// Write the sandbox's frames to this file, for tshark or Wireshark
    #[arg(long, value_name = "FILE")]
    pub pcap: Option<PathBuf>,
    /// Variables for the command; repeat it, or join them with commas
    #[arg(long, value_name = "NAME=VALUE", value_parser = variables)]
    pub env: Vec<Variables>,
    /// The folder to start in [default: /workspace]
    #[arg(long, value_name = "PATH")]
    pub workdir: Option<PathBuf>,
    /// Kill the command after this long, as in 90 or 5m, and exit with 124
    #[arg(long, value_name = "TIME", value_parser = duration)]
    pub time_limit: Option<Duration>,
    /// Also record reads of the files that match; repeat it for more
    #[arg(long, value_name = "GLOB")]
    pub sensitive: Vec<String>,
    #[command(flatten)]
    unsupported: Unsupported,
    /// The command and its arguments
    #[arg(trailing_var_arg = true, value_name = "COMMAND")]
    pub command: Vec<OsString>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Mode {
    Full,
    Allowlist,
    None,
}

/// Flags that Caged's other clients know. Naming them tells a gap from a typing error.
#[derive(Args)]
#[command(next_help_heading = None)]
struct Unsupported {
    #[arg(long, hide = true)]
    agents: Option<String>,
    #[arg(long, hide = true)]
    budget: Option<String>,
    #[arg(long, hide = true)]
    packages: Option<String>,
    #[arg(long, hide = true)]
    repo: Option<String>,
    #[arg(long, hide = true)]
    secrets: Option<String>,
    #[arg(long, hide = true)]
    timeout: Option<String>,
}

impl RunArgs {
    pub fn network(&self) -> Result<Option<Network>> {
        Ok(Some(match (self.network, &self.allowlist) {
            (None, None) => return Ok(None),
            (Some(Mode::Full), None) => Network::Full,
            (Some(Mode::None), None) => Network::None,
            (None | Some(Mode::Allowlist), Some(entries)) => {
                Network::allowlist(entries.iter().filter(|entry| !entry.trim().is_empty()))
            }
            (Some(Mode::Allowlist), None) => {
                bail!("that mode needs hosts; name them with --allowlist")
            }
            (Some(_), Some(_)) => {
                bail!("--allowlist means the mode allowlist; leave --network out")
            }
        }))
    }

    pub fn check_supported(&self) -> Result<()> {
        let flags = &self.unsupported;
        let given = [
            ("--agents", &flags.agents),
            ("--budget", &flags.budget),
            ("--packages", &flags.packages),
            ("--repo", &flags.repo),
            ("--secrets", &flags.secrets),
        ];
        if let Some((flag, _)) = given.into_iter().find(|(_, value)| value.is_some()) {
            bail!("{flag} is not supported yet; leave it out");
        }
        ensure!(
            flags.timeout.is_none(),
            "an idle --timeout is not supported yet; to limit the command, use --time-limit"
        );
        ensure!(
            !self.command.is_empty(),
            "a sandbox that outlives its command is not supported yet; give one, as in \
             `caged run -- bash`"
        );
        Ok(())
    }
}

#[derive(Args)]
pub struct SessionsArgs {
    /// How many to list
    #[arg(long, value_name = "N", default_value_t = 50)]
    pub limit: u32,
    /// Print a JSON array
    #[arg(long)]
    pub json: bool,
}

#[derive(Args)]
pub struct ReplayArgs {
    /// A session, a sandbox or a name
    #[arg(default_value = "last")]
    pub id: String,
    /// Also list IPv6 lookups, and each of git's changes to its own files
    #[arg(long)]
    pub all: bool,
    /// Print every event as a line of JSON
    #[arg(long)]
    pub json: bool,
}

#[derive(Args)]
pub struct ReceiptArgs {
    /// A session, a sandbox or a name
    #[arg(default_value = "last")]
    pub id: String,
    /// Print the signed JSON, which `caged verify --receipt` takes
    #[arg(long)]
    pub json: bool,
}

#[derive(Args)]
pub struct VerifyArgs {
    /// A session, a sandbox or a name
    #[arg(default_value = "last")]
    pub id: String,
    /// Check the session of a receipt that was saved with `caged receipt --json`
    #[arg(long, value_name = "FILE", conflicts_with = "id")]
    pub receipt: Option<PathBuf>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Variables(pub Vec<(String, String)>);

/// Splits `A=1,B=2`. A comma that no `NAME=` follows is part of a value.
fn variables(list: &str) -> Result<Variables, &'static str> {
    let is_name = |name: &str| {
        name.starts_with(|char: char| !char.is_ascii_digit())
            && name.chars().all(|char| char.is_ascii_alphanumeric() || char == '_')
    };
    let mut variables: Vec<(String, String)> = Vec::new();
    for piece in list.split(',') {
        match (piece.split_once('='), variables.last_mut()) {
            (Some((name, value)), last) if last.is_none() || is_name(name) => {
                variables.push((name.into(), value.into()));
            }
            (_, Some((_, value))) => value.extend([",", piece]),
            (_, None) => return Err("write it as NAME=VALUE"),
        }
    }
    Ok(Variables(variables))
}

fn cpus(text: &str) -> Result<u8, &'static str> {
    text.parse().map_err(|_| "give a whole number from 1 to 8")
}

fn memory_mib(text: &str) -> Result<u32, &'static str> {
    mebibytes(text, 1).ok_or("give a whole number of MiB, or one with a unit as in 512MB or 2GB")
}

fn disk_gib(text: &str) -> Result<u32, &'static str> {
    let mib = mebibytes(text, 1024).filter(|mib| mib % 1024 == 0);
    mib.map(|mib| mib / 1024).ok_or("give a whole number of GiB, as in 5 or 5GB")
}

/// Reads a size. As for memory everywhere, MB and GB mean the powers of two.
fn mebibytes(text: &str, default_unit: u32) -> Option<u32> {
    let (number, unit) =
        text.split_at(text.find(|char: char| !char.is_ascii_digit()).unwrap_or(text.len()));
    let unit = match unit.trim().to_ascii_lowercase().as_str() {
        "" => default_unit,
        "m" | "mb" | "mib" => 1,
        "g" | "gb" | "gib" => 1024,
        _ => return None,
    };
    number.parse::<u32>().ok()?.checked_mul(unit)
}

fn duration(text: &str) -> Result<Duration, &'static str> {
    let duration = match text.parse() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
        Err(_) => text.parse::<jiff::SignedDuration>().ok().and_then(|time| time.try_into().ok()),
    };
    duration.filter(|time| !time.is_zero()).ok_or("give a time above zero, as in 90, 5m or 1h30m")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_comma_splits_variables_but_not_a_list_in_a_value() {
        let expected =
            [("A", "x,y,-z=1"), ("B", "c=d")].map(|(name, value)| (name.into(), value.into()));
        assert_eq!(variables("A=x,y,-z=1,B=c=d"), Ok(Variables(expected.into())));
        assert_eq!(variables("A"), Err("write it as NAME=VALUE"));
    }

    #[test]
    fn sizes_take_units() {
        assert_eq!(["512", "512 MiB", "2gb"].map(memory_mib), [Ok(512), Ok(512), Ok(2048)]);
        assert_eq!(["5", "5G", "2048M"].map(disk_gib), [Ok(5), Ok(5), Ok(2)]);
        assert_eq!(["1.5GB", "-1", "", "9999999G"].map(|size| memory_mib(size).ok()), [None; 4]);
        assert_eq!(disk_gib("500MB").ok(), None);
    }

    #[test]
    fn times_take_units() {
        let millis = |text| duration(text).ok().map(|time| time.as_millis());
        assert_eq!(["0.5", "90", "1m30s"].map(millis), [Some(500), Some(90_000), Some(90_000)]);
        assert_eq!(["0", "-1", "-5m", "inf", "soon"].map(millis), [None; 5]);
    }
}
