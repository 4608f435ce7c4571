//! A repository's `.caged.yaml`.

use std::fs;

use caged_project::{Project, read_document};

use crate::words::Words;

const YAML: Words = Words(
    "\nname:\t \ntemplate:\t \nresources:\t \ncpus:\t \nmemory:\t \ndisk:\t \nnetwork_mode:\t \
     \nnetwork:\t \nallowed_hosts:\t \ntimeout:\t \nenv:\t \nworkdir:\t \npackages:\t \
     \ninit_script:\t \nservices:\t \ninclude:\t \nrepo:\t \nbudget:\t \non_budget:\t \nsecrets:\t \
     \nagents:\t \nmounts:\t \ncheckpoints:\t \nautonomy:\t \nisolation:\t \n\t\t \n\t\t-\t :\t cpu \
     memory disk url branch commit subdirectory token token_env &a\t *a <<:\t !!str\t \n---\n |\n\t\t \
     ${ :- https:// git@ example.test allowlist 512MB 1.5GB 30m $5 true :ro ../ é \u{feff}",
);

/// As a project's file, and as any other document. No message may hold a control character.
pub fn caged_yaml(input: &[u8]) {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join(".caged.yaml");
    // In the words a tab stands for a space, and so a vertical tab stands for a tab.
    let blank = |byte| match byte {
        b'\t' => b' ',
        0x0b => b'\t',
        other => other,
    };
    fs::write(&file, YAML.spell(input).into_iter().map(blank).collect::<Vec<_>>()).unwrap();

    let planned = Project::with_file(folder.path(), &file).and_then(|project| {
        let warnings = project.warnings();
        Ok([warnings, project.plan(Default::default())?.requests()].concat())
    });
    let mut messages = planned.unwrap_or_else(|error| vec![error.to_string()]);
    messages.extend(read_document::<serde_json::Value>(&file).err().map(|it| it.to_string()));
    for message in messages {
        assert!(!message.contains(char::is_control), "{message:?}");
    }
}
