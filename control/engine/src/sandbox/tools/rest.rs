//! Has work of the server's own pass the gate, and be recorded, as a call to a tool would.

use serde_json::Value;

use super::Toolbox;
use super::gate::Pass;
use crate::error::{Error, Result};
use crate::record::entry::Outcome;

impl Toolbox {
    #[doc(hidden)]
    pub async fn guard<T, E: From<Error>>(
        &self,
        tool: &str,
        given: Value,
        work: impl Future<Output = Result<T, E>>,
        succeeded: impl FnOnce(&T) -> bool,
    ) -> Result<T, E> {
        let _slot = self.take_slot()?;
        let real = self.without_links(&given).await?;
        let mut pass = Pass::begin(self, tool, &real).await?;
        if let Err(error) = self.clear_both(&mut pass, &given, &real).await {
            pass.end(Outcome::Denied, Some(&error.to_string())).await?;
            return Err(error.into());
        }
        let result = work.await;
        let outcome =
            if result.as_ref().is_ok_and(succeeded) { Outcome::Ok } else { Outcome::Error };
        pass.end(outcome, None).await?;
        result
    }

    /// The work follows links, so the stricter verdict holds: on the name, or on where it leads.
    async fn clear_both(&self, pass: &mut Pass, given: &Value, real: &Value) -> Result<()> {
        let is_name_stricter =
            given != real && pass.judge(given).await?.0.action > pass.judge(real).await?.0.action;
        pass.clear(if is_name_stricter { given } else { real }).await?;
        if pass.has_waited() && self.without_links(given).await? != *real {
            let why = "denied, as the path leads elsewhere than when it was approved; call again";
            return Err(Error::Forbidden(why.into()));
        }
        Ok(())
    }

    async fn without_links(&self, arguments: &Value) -> Result<Value> {
        let mut arguments = arguments.clone();
        if let Some(path) = arguments["path"].as_str() {
            let real = self.sandbox.real_path(path).await?;
            // A write would make the missing folder, and then follow any link after it.
            if real.split('/').any(|part| part == "..") {
                let why = "the path has `..` after a folder that is missing; leave both out";
                return Err(Error::Invalid(why.into()));
            }
            arguments["path"] = real.into();
        }
        Ok(arguments)
    }
}
