//! What separates a sandbox from its host.

use std::str::FromStr;

use caged_vmm::KvmUnavailable;

use crate::error::{Error, Result};
use crate::util::named_variants;

/// What separates a sandbox from its host.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Isolation {
    /// A microVM with its own kernel. It never falls back.
    #[default]
    Vm,
    /// Namespaces on the host's kernel, for development where KVM is unusable.
    Container,
    /// A microVM or, where KVM is absent or cannot boot Linux, a container with a notice.
    Auto,
}

named_variants!(Isolation { Vm = "vm", Container = "container", Auto = "auto" });

impl FromStr for Isolation {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        Self::from_name(name).ok_or_else(|| {
            Error::Invalid(format!("there is no isolation {name:?}; choose vm, container or auto"))
        })
    }
}

impl Isolation {
    /// Settles on a microVM or a container, with a notice if that is a fallback.
    pub(crate) fn resolve(
        self,
        probe: impl FnOnce() -> Result<(), KvmUnavailable>,
    ) -> Result<(Self, Option<String>)> {
        if self == Self::Container {
            return Ok((self, None));
        }
        let why = match probe() {
            Ok(()) => return Ok((Self::Vm, None)),
            Err(KvmUnavailable::Missing) if self == Self::Auto => "this host has no KVM",
            Err(KvmUnavailable::NoHardwareSupport) if self == Self::Auto => {
                "this host's processor offers no hardware virtualization"
            }
            // A host that could run a microVM gets the mend, not a weaker sandbox.
            Err(error) => return Err(Error::isolation(error)),
        };
        let notice = format!("{why}, so this is a container, which shares the host's kernel");
        Ok((Self::Container, Some(notice)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn auto_falls_back_and_says_why() {
        let (chosen, notice) = Isolation::Auto.resolve(|| Err(KvmUnavailable::Missing)).unwrap();
        assert_eq!(chosen, Isolation::Container);
        assert!(notice.unwrap().contains("no KVM"));
    }

    #[test]
    fn auto_does_not_hide_a_permission_error() {
        let result = Isolation::Auto.resolve(|| Err(KvmUnavailable::PermissionDenied));
        assert!(matches!(result, Err(Error::Isolation(_))));
    }

    #[test]
    fn an_explicit_vm_never_falls_back() {
        let result = Isolation::Vm.resolve(|| Err(KvmUnavailable::NoHardwareSupport));
        assert!(matches!(result, Err(Error::Isolation(_))));
    }
}
