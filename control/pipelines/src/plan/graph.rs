//! What follows from the dependencies between stages.

use std::collections::{BTreeSet, HashMap};

use super::Step;

/// Fills in each step's ancestors and suppliers. Returns the steps in an order that can be run.
pub fn connect(steps: &mut [Step], faults: &mut Vec<String>) -> Vec<usize> {
    let mut order = Vec::new();
    let mut left: BTreeSet<_> = (0..steps.len()).collect();
    while let Some(next) =
        left.iter().copied().find(|&it| steps[it].needs.iter().all(|need| !left.contains(need)))
    {
        let needs = steps[next].needs.iter();
        let ancestors = needs.flat_map(|need| steps[*need].ancestors.iter().chain([need]));
        steps[next].ancestors = ancestors.copied().collect();
        left.remove(&next);
        order.push(next);
    }
    faults.extend(cycles(steps, &left));
    find_suppliers(steps, &order, faults);
    for step in order.iter().map(|&index| &steps[index]) {
        let named = step.test.iter().flat_map(|test| test.stages());
        faults.extend(named.filter(|it| !step.ancestors.contains(it)).map(|other| {
            step.blame(format!("`if` looks at {}; add that to depends_on", steps[other].name))
        }));
    }
    order
}

/// Each of `stuck` depends on another of them, so following those leads into a cycle.
fn cycles(steps: &[Step], stuck: &BTreeSet<usize>) -> Vec<String> {
    let (mut seen, mut found) = (BTreeSet::new(), Vec::new());
    for &start in stuck {
        let (mut path, mut at) = (Vec::new(), start);
        while seen.insert(at) {
            path.push(at);
            at = steps[at].needs.iter().copied().find(|need| stuck.contains(need)).unwrap_or(at);
        }
        if let Some(entry) = path.iter().position(|&it| it == at) {
            let names: Vec<_> =
                path[entry..].iter().chain([&at]).map(|&it| &*steps[it].name).collect();
            found.push(format!("depends_on has the cycle {}; remove an edge", names.join(" -> ")));
        }
    }
    found
}

fn find_suppliers(steps: &mut [Step], order: &[usize], faults: &mut Vec<String>) {
    let mut makers = HashMap::new();
    for (index, step) in steps.iter().enumerate() {
        for name in step.outputs.artifacts.keys() {
            if let Some(other) = makers.insert(name.clone(), index) {
                let other = &steps[other].name;
                faults
                    .push(step.blame(format!("{other} makes the artifact {name} too; rename one")));
            }
        }
    }
    for &index in order {
        let step = &steps[index];
        let mut suppliers = BTreeSet::new();
        for name in step.inputs.artifacts.keys() {
            match makers.get(name) {
                Some(maker) if step.ancestors.contains(maker) => drop(suppliers.insert(*maker)),
                Some(&maker) => faults.push(step.blame(format!(
                    "the artifact {name} comes from {}; add that to depends_on",
                    steps[maker].name
                ))),
                None => {
                    faults.push(step.blame(format!(
                        "no stage makes the artifact {name}; add it to one's outputs"
                    )))
                }
            }
        }
        steps[index].suppliers = suppliers;
    }
}
