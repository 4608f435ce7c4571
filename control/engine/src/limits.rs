//! How much of the host the operator gives to sandboxes.

use crate::config::Config;
use crate::error::{Error, Result};
use crate::sandbox::Size;

pub struct Limits {
    cpus: u32,
    pub memory_mib: u32,
    disk_gib: u32,
    /// For all sandboxes that run or sleep.
    pub total_memory_mib: u64,
}

impl Limits {
    pub fn new(config: &Config) -> Result<Self> {
        let file = &config.limits;
        let count = |text: &str| text.parse().map_err(|_| "give a whole number");
        let total = config.amount(file.total_memory.as_ref(), caged_notation::memory_mib)?;
        let host = rustix::system::sysinfo();
        Ok(Self {
            cpus: config.amount(file.cpus.as_ref(), count)?.unwrap_or(u32::MAX),
            memory_mib: config
                .amount(file.memory.as_ref(), caged_notation::memory_mib)?
                .unwrap_or(u32::MAX),
            disk_gib: config
                .amount(file.disk.as_ref(), caged_notation::disk_gib)?
                .unwrap_or(u32::MAX),
            total_memory_mib: total
                .map_or_else(|| (host.totalram * u64::from(host.mem_unit)) >> 20, u64::from),
        })
    }

    pub fn check(&self, size: Size) -> Result<()> {
        let asked = [
            ("cpus", size.cpus.into(), self.cpus, ""),
            ("memory", size.memory_mib, self.memory_mib, " MiB"),
            ("disk", size.disk_gib, self.disk_gib, " GiB"),
        ];
        asked.into_iter().find(|(_, asked, limit, _)| asked > limit).map_or(
            Ok(()),
            |(name, asked, limit, unit)| {
                Err(Error::Invalid(format!(
                    "this host allows --{name} up to {limit}{unit}, not {asked}; ask for less, or \
                     raise `{name}` under [limits] in its config.toml"
                )))
            },
        )
    }
}
