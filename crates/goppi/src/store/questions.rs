//! The servers' requests for input: a view of the log, by the names that people know them by.

use super::sql::{Param, params};
use goppi_core::{
    InputAnswer, Inquiry, ItemId, Millis, Response,
    ledger::{Stamp, Status},
};

use super::{Log, StoreError, log::Result};

/// A request for input.
pub(crate) struct Question {
    pub id: String,
    pub item: ItemId,
    /// The item that `item` is, or works for.
    pub root: ItemId,
    pub since: Millis,
    pub inquiry: Inquiry,
    /// Absent while it is open.
    pub response: Option<Response>,
}

impl Log<'_> {
    fn questions<const N: usize>(&self, condition: &str, params: [impl Param; N]) -> Result<Vec<Question>> {
        let sql =
            format!("SELECT id, item, root, since, inquiry, response FROM questions WHERE {condition} ORDER BY rowid");
        self.all(&sql, params, |row| {
            let response = row.get::<Option<String>>(5)?.as_deref().map(serde_json::from_str).transpose()?;
            let (id, item, root, since) = (row.get(0)?, row.get(1)?, row.get(2)?, row.get(3)?);
            Ok(Question { id, item, root, since, inquiry: serde_json::from_slice(row.bytes(4))?, response })
        })
    }

    pub fn question(&self, id: &str) -> Result<Option<Question>> {
        Ok(self.questions("id = ?", [id])?.pop())
    }

    /// Those that wait for a person, oldest first.
    pub fn open_questions(&self) -> Result<Vec<Question>> {
        self.questions("response IS NULL", params![])
    }

    /// Those of an item and its sub-agents that wait for a person.
    pub fn open_questions_of(&self, root: ItemId) -> Result<Vec<Question>> {
        self.questions("root = ? AND response IS NULL", [root])
    }

    /// Records a question whose call stays open, and gives its name.
    pub fn hold_question(&mut self, item: ItemId, inquiry: Inquiry) -> Result<String> {
        self.append(item, &[goppi_core::Event::Asked(Box::new(inquiry))])?;
        let latest = self.one("SELECT id FROM questions ORDER BY rowid DESC LIMIT 1", params![], |row| row.get(0))?;
        latest.ok_or_else(|| StoreError::not_kept("a question"))
    }

    /// Closes a question that nobody has answered, and gives the answer that stands.
    pub fn withdraw_question(&mut self, id: &str, why: &str) -> Result<InputAnswer> {
        match self.question(id)? {
            Some(Question { response: Some(response), .. }) => return Ok(response.answer),
            Some(open) => self.append(open.item, &[open.inquiry.close(id, InputAnswer::Cancel, None, why)])?,
            None => {}
        }
        Ok(InputAnswer::Cancel)
    }

    pub(super) fn add_question(&self, item: ItemId, inquiry: &Inquiry, stamp: Stamp) -> Result<()> {
        let sql = "INSERT INTO questions (id, item, root, since, holder, inquiry)
                   SELECT ?, id, coalesce(root, id), ?, ?, ? FROM items WHERE id = ?";
        let holder = self.driver.filter(|_| inquiry.slot.is_none());
        self.execute(sql, params![stamp.tag, stamp.at, holder, serde_json::to_string(inquiry)?, item])
    }

    pub(super) fn close_question(&self, response: &Response) -> Result<()> {
        let sql = "UPDATE questions SET response = ? WHERE id = ? AND response IS NULL RETURNING root";
        let root = self.one(sql, [&serde_json::to_string(response)?, &response.id], |row| row.get(0))?;
        root.filter(|_| response.slot.is_some() && response.by.is_some()).map_or(Ok(()), |root| self.wake_item(root))
    }

    /// The open calls that `whose` picks by `number` have ended with their driver.
    pub(super) fn withdraw_held(&mut self, whose: &str, number: i64) -> Result<()> {
        let held = self.questions(&format!("response IS NULL AND holder IS NOT NULL AND {whose}"), [number])?;
        held.iter().try_for_each(|it| self.withdraw_question(&it.id, "goppi stopped while the call was open").map(drop))
    }

    /// An item has given up the calls of its context. Their questions close, and a write that its server had
    /// suspended is in doubt.
    pub(super) fn abandon_questions(&mut self, item: ItemId) -> Result<()> {
        let asked = self.questions("root = ?1 AND holder IS NULL OR item = ?1 AND holder IS NULL", [item])?;
        let Some(root) = asked.first().map(|question| question.root) else { return Ok(()) };
        for question in &asked {
            self.withdraw_question(&question.id, "the attempt that made the call is over")?;
        }
        let entries = self.entries_of(root)?;
        let mut suspended =
            entries.iter().filter(|it| it.status == Status::Suspended && it.draft.lineage.contains(&item));
        suspended.try_for_each(|entry| self.append(entry.id.item, &[entry.abandoned()]))
    }
}
