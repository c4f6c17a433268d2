//! How a session asks an item's model: which request it is sent, and with whose money.

use std::sync::Arc;

use goppi_core::{Message, SUMMARIZER, Setup, State, Task, summary_tokens_at_most};

use super::{Progress, driver::Question, session::Session};
use crate::{
    Error,
    model::{Answer, Ask, Model, ModelError, Prefix, Transcript},
};

/// No model that is served from a price list has a window as small as this.
const FITS_ANY_WINDOW: u64 = 3_000;

/// The encoded form of one item's requests.
#[derive(Default)]
pub(super) struct Conversation {
    /// With how many tools had been found when it was encoded.
    prefix: Option<(usize, Arc<Prefix>)>,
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
        let Some(budget) = &self.budget else {
            let prefix = self.prefix_for(model, conversation, &question, task.agent.limits.max_output_tokens).await?;
            return Ok(Some(self.exchange(model, conversation, &question, &prefix).await));
        };
        let tokens = question.to_sum_up.map_or_else(|| question.state.tokens_at_most(task), summary_tokens_at_most);
        let Some(allowance) = self.stop.run_until_cancelled(budget.reserve(&self.writer, model, task, tokens)).await
        else {
            let item = task.item;
            self.writer.run(false, move |log| log.end_hold(item, Some(0.0))).await?;
            return Ok(None);
        };
        let allowance = allowance?;
        let prefix = self.prefix_for(model, conversation, &question, allowance.max_output_tokens).await?;
        let asked = self.exchange(model, conversation, &question, &prefix).await;
        budget.settle(&self.writer, task, &allowance, &asked).await.map(|()| Some(asked))
    }

    async fn prefix_for(
        &self,
        model: &Model,
        conversation: &mut Conversation,
        question: &Question<'_>,
        max_output_tokens: u32,
    ) -> Result<Arc<Prefix>, Error> {
        let Question { task, state, .. } = question;
        let (loaded, is_usual) = (state.loaded(), max_output_tokens == task.agent.limits.max_output_tokens);
        let encode = |setup: &Setup| model.prefix(&setup.offering(loaded), max_output_tokens);
        match &conversation.prefix {
            _ if question.to_sum_up.is_some() => {
                Ok(Arc::new(model.prefix(&Setup { skill: SUMMARIZER.into(), ..Setup::default() }, max_output_tokens)))
            }
            _ if !is_usual => Ok(Arc::new(encode(&*self.setup(state.setup()).await?))),
            Some((found, prefix)) if *found == loaded.len() => Ok(Arc::clone(prefix)),
            _ => {
                let prefix = match loaded {
                    [] => self.prefix(&task.agent.name, state.setup(), encode).await?,
                    _ => Arc::new(encode(&*self.setup(state.setup()).await?)),
                };
                conversation.prefix = Some((loaded.len(), Arc::clone(&prefix)));
                Ok(prefix)
            }
        }
    }

    async fn exchange(
        &self,
        model: &Model,
        conversation: &mut Conversation,
        question: &Question<'_>,
        prefix: &Prefix,
    ) -> Result<Answer, ModelError> {
        let Question { task, state, time_left, to_sum_up } = *question;
        if let Some(record) = to_sum_up {
            let (messages, transcript) = (&[Message::User(record.to_owned())], &mut Transcript::default());
            return model.ask(Ask { prefix, transcript, messages, time_left, on_text: None }).await;
        }
        let tell = |text: &str| self.options.tell(Progress::Text { item: &task.scope.id, text });
        let on_text = (self.options.stream && task.ancestors.is_empty()).then_some(&tell as _);
        model
            .ask(Ask {
                prefix,
                transcript: &mut conversation.transcript,
                messages: state.messages(),
                time_left,
                on_text,
            })
            .await
    }
}
