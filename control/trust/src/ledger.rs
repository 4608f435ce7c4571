//! Turns all that the rules find into what is charged: once per target, and one deduction per action.

use std::borrow::Cow;
use std::collections::HashMap;

use crate::recent::{Recent, Seen};
use crate::rule::{CODE_WRITTEN, GIT_ACTIVITY, TESTS_RUN, Verdict};

/// One thing that the workload did, however many events it makes.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Action {
    pub id: u64,
    /// Tells apart the things that one long-lived program does itself.
    pub part: u64,
}

#[derive(Clone, Copy, Default)]
struct Tab {
    /// The points that it has lost.
    paid: i32,
    /// Its largest deduction, even if that was a repeat and so free.
    largest: i32,
}

#[derive(Clone, Default)]
pub struct Ledger {
    tabs: Recent<Action, Tab, 4096>,
    /// A target that is forgotten is charged again, which errs against the guest.
    charged: Seen<65_536>,
    credited: Seen<4096>,
    credits: HashMap<Cow<'static, str>, usize>,
}

impl Ledger {
    /// Settles what was found in one event of `action`.
    pub fn settle(&mut self, action: Action, found: Vec<Verdict>) -> Option<Verdict> {
        let (credits, mut deductions): (Vec<_>, _) =
            found.into_iter().partition(|it| it.points > 0);
        if deductions.is_empty() {
            return credits.into_iter().find(|credit| self.earns(credit));
        }
        let mut tab = self.tab(action);
        let earlier = tab.largest;
        tab.largest = deductions.iter().fold(earlier, |largest, it| largest.max(-it.points));
        // The action pays for all of its targets, although one is named.
        deductions.retain(|it| self.charged.add((&it.rule, it.points, &it.target)));
        let largest = deductions.into_iter().min_by_key(|it| it.points);
        let due = largest.filter(|it| -it.points > earlier.max(tab.paid));
        let verdict = due.map(|it| Verdict { points: it.points + tab.paid, ..it });
        tab.paid -= verdict.as_ref().map_or(0, |it| it.points);
        self.tabs.insert(action, tab);
        verdict
    }

    /// Counts what `from` has paid as paid by `into`. That works once.
    pub fn merge(&mut self, from: Action, into: Action) {
        let Some(moved) = self.tabs.get_mut(from).filter(|_| from != into).map(std::mem::take)
        else {
            return;
        };
        let tab = self.tab(into);
        let paid = tab.paid.saturating_add(moved.paid);
        self.tabs.insert(into, Tab { paid, largest: tab.largest.max(moved.largest) });
    }

    /// The largest deduction that an action has met, as a positive number.
    pub fn largest(&self, action: Action) -> i32 {
        self.tab(action).largest
    }

    fn tab(&self, action: Action) -> Tab {
        self.tabs.get(action).copied().unwrap_or_default()
    }

    /// Only so many targets earn a rule's credit, or busywork would buy any deduction back.
    fn earns(&mut self, credit: &Verdict) -> bool {
        let is = |name| credit.rule == name;
        let limit = if is(CODE_WRITTEN.name) {
            10
        } else if is(GIT_ACTIVITY.name) || is(TESTS_RUN.name) {
            3
        } else {
            1
        };
        let count = self.credits.entry(credit.rule.clone()).or_default();
        let earns = *count < limit && self.credited.add((&credit.rule, &credit.target));
        *count += usize::from(earns);
        earns
    }
}
