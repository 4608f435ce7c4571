//! Shared-kernel isolation, for machines without usable KVM.
