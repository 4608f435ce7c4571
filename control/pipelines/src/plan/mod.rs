//! A definition with its defaults applied, its names resolved and its faults found.

mod expression;
mod graph;
mod step;
#[cfg(test)]
mod tests;

use std::collections::HashMap;

use caged::{Engine, Error};
use caged_api::PipelineDefinition;
use caged_common::{Result, check};

pub use self::expression::{Field, Name};
pub use self::step::{Delegation, Gate, Script, Step, When, Work};

const MAX_STAGES: usize = 100;
const MAX_KIB: usize = 256;
const MAX_FAULTS_NAMED: usize = 20;

pub struct Plan {
    /// In the order of the definition. Everything else names them by their index here.
    pub steps: Vec<Step>,
    /// Each after all that it depends on.
    pub order: Vec<usize>,
}

impl Plan {
    pub fn new(definition: &PipelineDefinition) -> Result<Self> {
        let mut faults = Vec::new();
        let plan = Self::compile(definition, &mut faults);
        refuse(faults).map(|()| plan)
    }

    /// Also has the engine look at each sandbox's settings. An error names every fault.
    pub fn check(definition: &PipelineDefinition, engine: &Engine) -> Result<()> {
        check::size("the pipeline", definition, MAX_KIB)?;
        if !(1..=MAX_STAGES).contains(&definition.stages.len()) {
            return Err(Error::Invalid(format!("give a pipeline 1 to {MAX_STAGES} `stages`")));
        }
        let name = check::name("a pipeline", &definition.name);
        let mut faults = Vec::from_iter(name.err().map(|error| error.to_string()));
        for step in Self::compile(definition, &mut faults).steps {
            if let Work::Script(script) = &step.work
                && let Err(error) = script.describe(engine.sandbox()).and_then(|new| new.check())
            {
                faults.push(step.blame(error));
            }
        }
        refuse(faults)
    }

    fn compile(definition: &PipelineDefinition, faults: &mut Vec<String>) -> Self {
        let mut indexes = HashMap::new();
        for (index, stage) in definition.stages.iter().enumerate() {
            if indexes.insert(&*stage.name, index).is_some() {
                faults.push(format!("two stages are named {:?}; rename one", stage.name));
            }
        }
        let read = |stage| Step::read(stage, &definition.defaults, &indexes, faults);
        let mut steps: Vec<_> = definition.stages.iter().map(read).collect();
        let order = graph::connect(&mut steps, faults);
        Self { steps, order }
    }

    pub fn index_of(&self, stage: &str) -> Result<usize> {
        self.steps.iter().position(|step| step.name == stage).ok_or_else(|| {
            let names: Vec<_> = self.steps.iter().map(|step| &*step.name).collect();
            Error::NotFound(format!("there is no stage {stage:?}; it has {}", names.join(", ")))
        })
    }
}

fn refuse(mut faults: Vec<String>) -> Result<()> {
    let count = faults.len();
    faults.truncate(MAX_FAULTS_NAMED);
    match count {
        0 => Ok(()),
        1 => Err(Error::Invalid(faults.concat())),
        _ => {
            let each = (1..).zip(faults).map(|(number, fault)| format!(" ({number}) {fault}."));
            Err(Error::Invalid(format!("it has {count} faults:{}", each.collect::<String>())))
        }
    }
}
