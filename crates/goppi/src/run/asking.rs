//! How a session asks an item's model: which request it is sent, and with whose money.

use std::sync::Arc;

use goppi_core::{Message, RECALL, SUMMARIZER, Setup, State, Task, summary_tokens_at_most};

use super::{Progress, budget::Wish, driver::Question, session::Session};
use crate::{
    Error,
    model::{Answer, Ask, Model, ModelError, Prefix, Round, Transcript},
};

/// No model that is served from a price list has a window as small as this.
const FITS_ANY_WINDOW: u64 = 3_000;

/// The encoded form of one item's requests.
#[derive(Default)]
pub(super) struct Conversation {
    /// With what it was encoded for: the latest rewrite, how many tools had been found, and the limit on the reply.
    prefix: Option<((usize, usize, u32), Arc<Prefix>)>,
    transcript: Transcript,
}

impl Session {
    pub(super) fn model_window(&self, task: &Task, state: &State) -> Option<u64> {
        let model = self.models.get(&task.agent.name)?;
        // Looking the window up waits for the price table, which the first call of a run need not do.
        let is_in_question = state.turn() > 0 || state.tokens(task) > FITS_ANY_WINDOW;
        task.agent.limits.context_tokens.or_else(|| is_in_question.then(|| model.context_window()).flatten())
    }

    pub(super) async fn ask_model(
        &self,
        conversation: &mut Conversation,
        question: Question<'_>,
    ) -> Result<Option<Result<Answer, ModelError>>, Error> {
        let task = question.task;
        let model = self
            .models
            .get(&task.agent.name)
            .ok_or_else(|| Error::request("this item needs the model", "use `goppi run`"))?;
        let limit = model.output_limit(task.agent.limits.max_output_tokens);
        let Some(budget) = &self.budget else {
            return Ok(self.round(model, conversation, &question, limit).await?.asked);
        };
        let input_tokens =
            question.to_sum_up.map_or_else(|| question.state.tokens_at_most(task), summary_tokens_at_most);
        let wish = Wish {
            task,
            seq: question.turn.seq,
            model,
            input_tokens,
            output_tokens: limit,
            is_begun: question.state.turn() > 0,
        };
        let Some(granted) = self.stop.run_until_cancelled(budget.reserve(&self.writer, &wish)).await else {
            let (item, seq) = (task.item, wish.seq);
            self.writer
                .run(false, move |log| log.still_at(item, seq).and_then(|_| log.end_hold(item, Some(0.0))))
                .await?;
            return Ok(None);
        };
        let granted = granted?;
        let round = self.round(model, conversation, &question, granted).await?;
        budget.settle(&self.writer, &wish, granted, round).await
    }

    async fn round(
        &self,
        model: &Model,
        conversation: &mut Conversation,
        question: &Question<'_>,
        max_output_tokens: u32,
    ) -> Result<Round, Error> {
        let Question { task, state, time_left, to_sum_up, .. } = *question;
        if let Some(record) = to_sum_up {
            let setup = Setup { skill: SUMMARIZER.into(), ..Setup::default() };
            let prefix = &model.prefix_listing(&setup, &[], max_output_tokens);
            let (messages, transcript) = (&[Message::User(record.to_owned())], &mut Transcript::default());
            return Ok(model.round(&mut Ask { prefix, transcript, messages, time_left, on_text: None }).await);
        }
        let prefix = &*self.prefix_for(model, conversation, question, max_output_tokens).await?;
        let tell = |text: &str| self.options.tell(Progress::Text { item: &task.scope.id, text });
        let on_text = (self.options.stream && task.ancestors.is_empty()).then_some(&tell as _);
        let (transcript, messages) = (&mut conversation.transcript, state.messages());
        Ok(model.round(&mut Ask { prefix, transcript, messages, time_left, on_text }).await)
    }

    async fn prefix_for(
        &self,
        model: &Model,
        conversation: &mut Conversation,
        question: &Question<'_>,
        max_output_tokens: u32,
    ) -> Result<Arc<Prefix>, Error> {
        let Question { task, state, .. } = question;
        let key = (state.rewritten(), state.loaded().len(), max_output_tokens);
        if let Some((_, prefix)) = conversation.prefix.as_ref().filter(|(encoded_for, _)| *encoded_for == key) {
            return Ok(Arc::clone(prefix));
        }
        let setup = self.setup(state.setup()).await?;
        // Where found tools join the list of tools, finding one changes what every earlier reply came after.
        let (listed, outdated) = match model.defers(setup.search) {
            true => (state.listed(), state.rewritten()),
            false => (state.loaded(), state.rewritten().max(state.loaded_at())),
        };
        conversation.transcript.outdate(outdated);
        let encode = || model.prefix_listing(&setup, listed, max_output_tokens);
        let is_shared = listed.iter().all(|name| name == RECALL);
        let prefix = match is_shared {
            true => {
                self.prefix((task.agent.name.clone(), state.setup().into(), listed.len(), max_output_tokens), encode)
            }
            false => Arc::new(encode()),
        };
        conversation.prefix = Some((key, Arc::clone(&prefix)));
        Ok(prefix)
    }
}
