//! A first `[tools]` block, drafted from what the tools say of themselves.

use std::fmt::Write;

use toml::Value;

use super::Catalog;

impl Catalog {
    /// A tool counts as a read only if it says that it is one.
    pub fn draft(&self) -> String {
        let quoted = |tool| serde_json::Value::from(self.spelling(tool)).to_string();
        let (usable, hopeless): (Vec<_>, Vec<_>) =
            self.tools().iter().partition(|tool| goppi_core::Schema::new(&tool.schema).is_ok());
        let (reads, writes): (Vec<_>, Vec<_>) = usable.into_iter().partition(|tool| tool.reads_only == Some(true));
        let mut block = format!(
            "[tools]\nread = {}\n",
            Value::from(reads.iter().map(|tool| self.spelling(tool)).collect::<Vec<_>>())
        );
        for tool in hopeless {
            let _ = writeln!(block, "# set aside, since its schema cannot be used: {}", quoted(tool));
        }
        for tool in writes {
            let name = self.spelling(tool);
            let is_bare = !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || "_-".contains(c));
            let note = if tool.reads_only.is_none() {
                "  # it does not say whether it writes; if it only reads, move it to `read`"
            } else {
                ""
            };
            let _ = write!(
                block,
                "\n[tools.write.{}]{note}\napprove = \"ask\"\n",
                if is_bare { name } else { quoted(tool) }
            );
        }
        block
    }
}
