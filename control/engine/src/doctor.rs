//! Checks of what a host needs.

use caged_container::Limit;
use caged_vmm::KvmUnavailable;
use serde::Serialize;

use crate::engine::State;
use crate::error::Result;
use crate::machine::{Cell, Jailed};
use crate::sandbox::{DEFAULT_TEMPLATE, Size};
use crate::util::new_id;

/// The result of one check.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Check {
    /// What was checked.
    pub name: &'static str,
    /// How it stands.
    pub health: Health,
    /// What was found and, unless all is well, what mends it.
    pub detail: String,
}

/// How a [`Check`] stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Health {
    /// All is well.
    Ok,
    /// Something is unavailable, but a sandbox with [`Isolation::Auto`](crate::Isolation) runs.
    Warning,
    /// Such a sandbox does not run.
    Error,
}

pub(crate) fn examine(state: &State) -> Result<Vec<Check>> {
    let kvm = caged_vmm::probe();
    let falls_back =
        matches!(kvm, Err(KvmUnavailable::Missing | KvmUnavailable::NoHardwareSupport));
    let (vm_fault, container_fault) = if falls_back {
        (Health::Warning, Health::Error)
    } else {
        (Health::Error, Health::Warning)
    };
    let check = |name, fault, outcome: Result<String, String>| match outcome {
        Ok(detail) => Check { name, health: Health::Ok, detail },
        Err(detail) => Check { name, health: fault, detail },
    };

    let kvm = kvm.map(|()| "microVMs can run".into()).map_err(|error| error.to_string());
    let virtiofsd = crate::machine::find_virtiofsd().map_err(|error| error.to_string());
    let virtiofsd = virtiofsd.map(|path| format!("a microVM's are served by {}", path.display()));
    let ids = caged_container::id_map().map_err(|error| error.to_string());
    let mut checks = vec![
        check("state", Health::Error, Ok(state.home.path().display().to_string())),
        check("template", Health::Error, template(state)),
        check("kvm", vm_fault, kvm),
        check("kernel", vm_fault, kernel(state)),
        jail(state, vm_fault)?,
        check("mounts", Health::Warning, virtiofsd),
        check("id ranges", container_fault, ids.clone().map(describe_ids)),
    ];
    if ids.is_ok() {
        let scratch = state.home.claim(&new_id("probe")?)?;
        let probed = caged_container::probe(&scratch.container());
        scratch.remove()?;
        let probed =
            probed.map(|()| "containers can run".into()).map_err(|error| error.to_string());
        checks.push(check("namespaces", container_fault, probed));
    }
    let tap = caged_container::check_tap().map_err(|error| error.to_string());
    checks.push(check(
        "tap",
        Health::Warning,
        tap.map(|()| "containers can have a network".into()),
    ));
    let operator = state.operator()?;
    let route = operator.settings.proxy.as_ref().map_or("directly", |_| "through the proxy");
    let egress =
        operator.confine(caged_egress::Policy::Full).map(drop).map_err(|error| error.to_string());
    checks.push(check(
        "egress",
        Health::Error,
        egress.map(|()| format!("sandboxes go out {route}")),
    ));
    checks.push(check("cgroups", Health::Warning, cgroups()));
    Ok(checks)
}

fn jail(state: &State, fault: Health) -> Result<Check> {
    let check = |health, detail| Ok(Check { name: "jail", health, detail });
    if !state.has_jail()? {
        return check(Health::Ok, "off; `jail = true` in config.toml turns it on".into());
    }
    let scratch = state.home.claim(&new_id("probe")?)?;
    let size = Size { cpus: 1, memory_mib: 128, disk_gib: 1 };
    let notices = Jailed::open(&Cell { name: &scratch.id(), folder: &scratch.jail(), size })
        .map(|jailed| jailed.notices());
    scratch.remove()?;
    match notices {
        Ok(notices) if notices.is_empty() => check(Health::Ok, "each monitor is confined".into()),
        Ok(notices) => check(Health::Warning, notices.join(". Also, ")),
        Err(error) => check(fault, error.to_string()),
    }
}

fn installed(missing: &[&str], purpose: &str) -> Result<(), String> {
    match missing.join(" ").as_str() {
        "" => Ok(()),
        list => Err(format!("tools to {purpose} are missing; run `sudo apt-get install {list}`")),
    }
}

fn template(state: &State) -> Result<String, String> {
    if state.cache.cached_image(DEFAULT_TEMPLATE).map_err(|error| error.to_string())?.is_some() {
        return Ok(format!("{DEFAULT_TEMPLATE} is cached in {}", state.cache.dir().display()));
    }
    installed(&caged_images::missing_template_tools(), "build the template")?;
    Ok(format!("built on first use, or now by `caged image pull {DEFAULT_TEMPLATE}`"))
}

fn kernel(state: &State) -> Result<String, String> {
    if let Some(path) = state.cache.cached_kernel() {
        return Ok(path.display().to_string());
    }
    if caged_images::has_embedded_kernel() {
        return Ok("inside this program, and unpacked on first use".into());
    }
    installed(&caged_images::missing_kernel_tools(), "build the guest kernel")?;
    Ok("built on first use, or now by `caged kernel build`".into())
}

fn describe_ids(ids: caged_container::IdMap) -> String {
    format!("a container's root is the host's user {} and group {}", ids.uid, ids.gid)
}

fn cgroups() -> Result<String, String> {
    let enforceable = caged_container::enforceable_limits();
    let missing: Vec<_> =
        Limit::ALL.into_iter().filter(|limit| !enforceable.contains(limit)).collect();
    crate::machine::unenforced_notice("a container", &missing)
        .map_or_else(|| Ok("a container's CPU, memory and processes are limited".into()), Err)
}
