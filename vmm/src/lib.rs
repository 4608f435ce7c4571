//! An embeddable KVM microVM monitor.
