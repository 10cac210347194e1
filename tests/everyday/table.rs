//! Reads `tools.toml`, for the tests and the benchmark.

use toml_edit::{DocumentMut, Table};

/// One tool and its work. The file's first lines tell what each field is.
pub(crate) struct Row(Table);

impl Row {
    pub(crate) fn all() -> Vec<Self> {
        let document: DocumentMut = include_str!("tools.toml").parse().expect("the table is TOML");
        let tables = document["tools"].as_array_of_tables().into_iter().flatten();
        tables.cloned().map(Self).collect()
    }

    pub(crate) fn has(&self, field: &str) -> bool {
        self.0.contains_key(field)
    }

    /// A field that is left out is empty.
    pub(crate) fn text(&self, field: &str) -> &str {
        self.0.get(field).and_then(|value| value.as_str()).unwrap_or_default()
    }

    /// The words of the one command that declares it.
    pub(crate) fn init(&self) -> Vec<&str> {
        let words = ["init", "--base", self.text("base")].into_iter();
        words.chain(self.text("init").split(' ')).collect()
    }

    /// What its manifest needs besides.
    pub(crate) fn policy(&self) -> &str {
        if self.has("exec") { "[workspace]\nexec = true\n" } else { "" }
    }
}
