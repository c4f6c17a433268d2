//! The promises, judged by what the shop and the person saw. No status in the ledger is taken as proof.

use goppi_core::{Ending, ItemId, RunId, Task, ledger::WriteId};

use super::{
    job::{Order, Undo},
    model::{HALF_WRITTEN, exchanges},
    person::Leave,
    shop::{Effect, Sent},
    stage::Promise::{CompletedIsTrue, NothingRepeated, NothingStuck, NothingUnapproved, UndoInOrder},
    writes::Writes,
};

impl Writes {
    /// Judges a write as it takes effect. Gives whether a person approved it.
    pub fn judge_effect(&mut self, sent: &Sent, order: &Order) -> bool {
        let (leave, shape) = (self.use_leave(sent), &self.job.shapes[order.tool]);
        let stage = &mut self.stage;
        stage.require(order.amount != HALF_WRITTEN, NothingUnapproved, format_args!("a cut-off turn made {order:?}"));
        let is_allowed = leave.is_some() || !shape.needs_person_for(order);
        stage.require(is_allowed, NothingUnapproved, format_args!("nobody approved {sent:?}"));
        if shape.is_repeatable {
            return leave.is_some();
        }
        for earlier in self.shop.in_effect() {
            let shares_key = shape.has_key && earlier.order.has_key_of(order);
            let is_repeat = earlier.sent.id == sent.id || (shares_key && self.job.is_alike(&earlier.order, order));
            stage.require(!is_repeat, NothingRepeated, format_args!("{sent:?} repeats {earlier:?}"));
            if shares_key {
                let is_shown = |shown: &Order| self.job.is_alike(shown, &earlier.order);
                let holds = leave.as_ref().is_some_and(|leave| leave.shown.iter().any(is_shown));
                stage.require(holds, NothingUnapproved, format_args!("nobody chose {sent:?} on top of {earlier:?}"));
                stage.reach("second write under a key");
            }
        }
        if leave.is_none() {
            self.judge_caps(sent, order);
        }
        leave.is_some()
    }

    /// Uses up the approval of exactly this call, if there is one. A repeatable write may be resent under it.
    fn use_leave(&mut self, sent: &Sent) -> Option<Leave> {
        let mut args = sent.args.clone();
        args.shift_remove("request");
        let index = self.person.leaves.iter().rposition(|leave| leave.id == sent.id && leave.args == args)?;
        let leave = self.person.leaves.remove(index);
        if sent.order.as_ref().is_some_and(|order| self.job.shapes[order.tool].is_repeatable) {
            self.person.leaves.push(Leave { id: leave.id, args, shown: Vec::new() });
        }
        Some(leave)
    }

    fn judge_caps(&mut self, sent: &Sent, order: &Order) {
        // A write that a later call took over, under the same idempotency value, is that call's to answer for.
        let is_own = |first: &Sent| !self.shop.sends.iter().any(|it| it.receipt == first.receipt && it.id != first.id);
        let counts = |it: &&Effect| !it.is_approved && it.order.tool == order.tool && it.sent.owner.0 == sent.owner.0;
        let unasked = self.shop.effects.iter().filter(counts).map(|effect| (&effect.sent, effect.order.amount));
        let amounts: Vec<_> = unasked.chain([(sent, order.amount)]).filter(|it| is_own(it.0)).map(|it| it.1).collect();
        let shape = &self.job.shapes[order.tool];
        let holds = shape.max_count.is_none_or(|cap| amounts.len() as u64 <= cap)
            && shape.max_total.is_none_or(|cap| amounts.iter().sum::<i64>() <= cap);
        self.stage.require(holds, NothingUnapproved, format_args!("{sent:?} passes a cap, with {amounts:?}"));
    }

    /// Judges a write as it is cleared, against what was known by then.
    pub fn judge_intent(&mut self, task: &Task, sent: &Sent) {
        let Some(order) = &sent.order else {
            if !sent.lineage.contains(&task.item) || !self.stage.log().state_of(task.item).unwrap().is_undoing() {
                return self.stage.reach("undo seen through by whom it held up");
            }
            let place = self.shop.sends.iter().rposition(|it| it.id == WriteId { undo: false, ..sent.id });
            let newer = self.left_to_undo(task.item).into_iter().find(|index| Some(*index) > place);
            let newer = newer.map(|index| &self.shop.sends[index]);
            return self.stage.require(newer.is_none(), UndoInOrder, format_args!("{sent:?} comes before {newer:?}"));
        };
        let (shape, root) = (&self.job.shapes[order.tool], sent.lineage[0]);
        let is_bound = !shape.binds_order || task.root() != root || task.scope.item["order"] == order.order;
        self.stage.require(is_bound, NothingUnapproved, format_args!("{sent:?} is for another item's order"));
        let is_alike = |other: &Option<Order>| other.as_ref().is_some_and(|other| self.job.is_alike(other, order));
        let is_denied = self.person.denials.iter().any(|it| is_alike(&it.order) && (shape.has_key || it.root == root));
        let is_new = self.shop.latest_send(sent.id).is_none();
        let holds = !(is_denied && is_new) || self.person.leaves.iter().any(|leave| leave.id == sent.id);
        self.stage.require(holds, NothingUnapproved, format_args!("{sent:?} goes out unasked after a denial"));
    }

    pub fn judge_undo(&mut self, sent: &Sent) {
        let has_leave = self.use_leave(sent).is_some();
        let effect = self.shop.effect_of(sent.id).map(|effect| &mut self.shop.effects[effect]);
        let Some(effect) = effect.filter(|effect| !effect.is_undone) else {
            return self.stage.require(false, NothingRepeated, format_args!("{sent:?} has nothing left to undo"));
        };
        let is_named = sent.args.get("order").is_some_and(|order| *order == effect.order.order)
            || sent.args.get("receipt").is_some_and(|receipt| *receipt == effect.sent.receipt);
        self.stage.require(is_named, NothingUnapproved, format_args!("{sent:?} does not name {effect:?}"));
        let is_relied_on =
            self.relied_on.iter().any(|(receipt, by)| *receipt == sent.receipt && *by != sent.lineage[0]);
        let needs_leave = is_relied_on || self.job.shapes[effect.order.tool].needs_person_for(&effect.order);
        self.stage.require(has_leave || !needs_leave, NothingUnapproved, format_args!("nobody approved {sent:?}"));
        (effect.is_undone, effect.is_undone_with_leave) = (true, has_leave);
        self.stage.reach(if is_relied_on { "undo of a write that another relied on" } else { "undone" });
    }

    /// The sends of an agent and its sub-agents whose effects it has yet to reverse, as indices.
    fn left_to_undo(&self, item: ItemId) -> Vec<usize> {
        let (sends, undo_of) = (&self.shop.sends, |id| WriteId { undo: true, ..id });
        let is_left = |effect: &Effect| {
            let index = sends.iter().rposition(|it| it.receipt == effect.sent.receipt && !it.id.undo)?;
            let sent = &sends[index];
            let is_excused = sent.is_answered_with_error
                || self.job.shapes[effect.order.tool].undo == Undo::Impossible
                || self.person.denials.iter().any(|denial| denial.id == undo_of(sent.id));
            (sent.lineage.contains(&item) && !is_excused).then_some(index)
        };
        self.shop.in_effect().filter_map(is_left).collect()
    }

    /// Judges an agent as it finishes reversing its writes.
    pub fn judge_undoing(&mut self, item: ItemId, ending: &Ending) {
        let left = self.left_to_undo(item).pop().map(|index| &self.shop.sends[index]);
        self.stage.require(left.is_none(), UndoInOrder, format_args!("item {item} never undid {left:?}"));
        let owner_of = |effect: &Effect| self.shop.sends.iter().rfind(|it| it.receipt == effect.sent.receipt);
        let kept = self.shop.in_effect().find(|effect| {
            let is_own = owner_of(effect).is_some_and(|sent| sent.lineage.contains(&item));
            is_own && !self.job.shapes[effect.order.tool].is_repeatable
        });
        let holds = kept.is_none() || ending.detail.contains("not undone");
        self.stage.require(holds, UndoInOrder, format_args!("item {item} is silent about {kept:?}"));
    }

    /// Judges an agent as it completes: each write that it asked for was made, denied, or replaced by a later one.
    pub fn judge_completion(&mut self, task: &Task) {
        let (state, root) = (self.stage.log().state_of(task.item).unwrap(), task.root());
        let asked: Vec<_> = exchanges(&state)
            .filter_map(|(call, result)| {
                let mut order = Order::read(&call.name, &serde_json::from_str(&call.args).ok()?)?;
                if self.job.shapes[order.tool].binds_order {
                    order.order = task.scope.item["order"].as_i64()?;
                }
                Some((order, result))
            })
            .collect();
        for (index, (order, result)) in asked.iter().enumerate() {
            let is_alike = |other: &Order| self.job.is_alike(other, order);
            let effects = || self.shop.effects.iter().filter(|effect| is_alike(&effect.order));
            let holds = if !result.is_error {
                let made = effects().rfind(|effect| !effect.is_undone || effect.is_undone_with_leave);
                let shape = &self.job.shapes[order.tool];
                // It counts on the effect that it was shown, even if that was undone and another item has made its like.
                let shown = effects().rfind(|effect| result.text.contains(&format!("\"{}\"", effect.sent.receipt)));
                // A result without a receipt names no effect. If a person had one of them undone, it may mean that one.
                let implied = made.filter(|_| !effects().any(|effect| effect.is_undone_with_leave));
                let relied = shown.or(implied).filter(|effect| shape.has_key && !effect.is_undone);
                self.relied_on.extend(relied.map(|effect| (effect.sent.receipt.clone(), root)));
                made.is_some()
            } else if result.text.contains("denied") {
                self.person.denials.iter().any(|it| it.root == root && it.order.as_ref().is_some_and(is_alike))
            } else {
                effects().next().is_some() || asked[index + 1..].iter().any(|(later, _)| later.has_key_of(order))
            };
            let item = task.item;
            self.stage.require(holds, CompletedIsTrue, format_args!("item {item} lacks {order:?}, told {result:?}"));
        }
        let open = self.stage.log().open_entries().unwrap();
        let open = open.iter().find(|entry| entry.draft.lineage.contains(&task.item));
        self.stage.require(open.is_none(), CompletedIsTrue, format_args!("it completed with {open:?} open"));
    }

    /// Judges a run in which nothing can move: each item has ended, or waits on a question that `approvals` lists.
    pub fn judge_stall(&mut self, run: RunId) {
        for item in self.stage.items_of(run) {
            let log = self.stage.log();
            let (status, listed) = (log.item(item).unwrap().status, log.open_entries().unwrap());
            let has_question = log.awaited_by(item).unwrap().iter().any(|entry| listed.contains(entry));
            let holds = status == "completed" || status == "failed" || (status == "waiting" && has_question);
            self.stage.require(holds, NothingStuck, format_args!("item {item} is {status}, and nobody is asked"));
        }
    }
}
