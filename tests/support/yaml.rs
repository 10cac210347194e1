//! YAML, as a parser other than toolcell's reads it.

use serde_json::Value;

use super::{Launch, Project};

impl Project {
    /// Each document of `text`.
    #[track_caller]
    pub(crate) fn yaml(&self, text: &str) -> Vec<Value> {
        let script = "import json, sys, yaml; json.dump(list(yaml.safe_load_all(sys.stdin.buffer)), sys.stdout)";
        let parsed = self.program("python3").args(["-c", script]).start().send(text).finish();
        serde_json::from_value(parsed.succeeds().json()).unwrap()
    }
}
