//! Bringing each question to people as it starts to wait: to the approver at hand, and to `[notify]`.

use std::{
    collections::HashSet,
    sync::{
        Arc, Mutex,
        atomic::{AtomicUsize, Ordering},
    },
    time::Duration,
};

use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};

use super::{Approver, Options, Progress, notify::Notifier, session::Session};
use crate::{
    Approval, Decision, Error, lock,
    store::{StoreError, Writer},
    view::{decide, open_approval},
};

/// After this many failures in a row, the rest is left to the next run.
const NOTIFY_FAILURES: u32 = 3;

/// How soon an approver is let off a question that was decided elsewhere.
const LOOK_AGAIN: Duration = Duration::from_millis(250);

/// Takes the names of questions.
pub(super) struct Desk {
    raised: Mutex<HashSet<String>>,
    to_approver: Option<UnboundedSender<String>>,
    to_notify: Option<UnboundedSender<String>>,
    unanswered: Arc<AtomicUsize>,
}

impl Desk {
    /// The desk, the work of asking, and the work of notifying. Each ends once the desk is dropped and it has caught up.
    pub fn new(
        writer: &Writer,
        options: &Options,
        notifier: Option<Notifier>,
    ) -> (Self, impl Future<Output = Result<(), Error>> + use<>, impl Future<Output = Result<(), Error>> + use<>) {
        let is_real = !options.dry_run;
        let approver = options.approver.clone().filter(|_| is_real);
        let notifier = notifier.filter(|_| is_real);
        let ((to_approver, asked), (to_notify, told)) = (unbounded_channel(), unbounded_channel());
        let desk = Self {
            raised: Mutex::default(),
            to_approver: approver.is_some().then_some(to_approver),
            to_notify: notifier.is_some().then_some(to_notify),
            unanswered: Arc::default(),
        };
        let asking = ask_each(writer.clone(), options.clone(), approver, asked, Arc::clone(&desk.unanswered));
        (desk, asking, notify_each(writer.clone(), options.clone(), notifier, told))
    }

    /// Raises the question of an item that has come to rest, and tells of it if the run stays with nobody to ask.
    pub fn announce(&self, options: &Options, question: String) {
        if options.wait && options.approver.is_none() {
            options.tell(Progress::Waits { id: &question });
        }
        self.raise(question);
    }

    fn raise(&self, question: String) {
        let has_listeners = self.to_approver.is_some() || self.to_notify.is_some();
        if !has_listeners || !lock(&self.raised).insert(question.clone()) {
            return;
        }
        if let Some(approver) = &self.to_approver {
            self.unanswered.fetch_add(1, Ordering::SeqCst);
            let _ = approver.send(question.clone());
        }
        let _ = self.to_notify.as_ref().map(|notify| notify.send(question));
    }

    /// Raises the questions whose calls stay open, and whose items therefore never come to rest.
    pub fn raise_held(&self, session: &Session) {
        let held = std::mem::take(&mut *lock(&session.held));
        held.into_iter().for_each(|question| self.raise(question));
    }

    /// Whether the approver has questions yet to answer.
    pub fn is_asking(&self) -> bool {
        self.unanswered.load(Ordering::SeqCst) > 0
    }
}

async fn ask_each(
    writer: Writer,
    options: Options,
    approver: Option<Arc<dyn Approver>>,
    mut questions: UnboundedReceiver<String>,
    unanswered: Arc<AtomicUsize>,
) -> Result<(), Error> {
    while let Some((question, approver)) = questions.recv().await.zip(approver.as_ref()) {
        let approval: Option<Approval> = writer.read(move |log| open_approval(log, &question)).await?;
        if let Some(approval) = approval
            && let Some(decision) = ask(&writer, &options, approver.as_ref(), &approval).await?
        {
            let by = approver.name();
            let decided = writer.run(true, move |log| match decide(log, &approval.id, decision.clone(), &by) {
                Err(Error::Store(error)) => Err(error),
                refused => Ok(refused.err()),
            });
            if let Some(refusal) = decided.await? {
                options.tell(Progress::Notice(&format!("nothing was changed: {refusal}")));
            }
        }
        unanswered.fetch_sub(1, Ordering::SeqCst);
    }
    Ok(())
}

/// The approver's decision, unless the question is closed first.
async fn ask(
    writer: &Writer,
    options: &Options,
    approver: &dyn Approver,
    approval: &Approval,
) -> Result<Option<Decision>, Error> {
    let closing = async {
        loop {
            tokio::time::sleep(LOOK_AGAIN).await;
            let id = approval.id.clone();
            if writer.read(move |log| open_approval(log, &id)).await?.is_none() {
                return Ok::<_, Error>(());
            }
        }
    };
    tokio::select! {
        biased;
        decision = approver.decide(approval) => return Ok(decision),
        closed = closing => closed?,
    }
    options.tell(Progress::Notice(&format!("{} no longer waits for you", approval.id)));
    Ok(None)
}

async fn notify_each(
    writer: Writer,
    options: Options,
    notifier: Option<Notifier>,
    mut questions: UnboundedReceiver<String>,
) -> Result<(), Error> {
    let mut failures = 0;
    while let Some((question, notifier)) =
        questions.recv().await.zip(notifier.as_ref()).filter(|_| failures < NOTIFY_FAILURES)
    {
        let untold = writer.run(false, move |log| {
            if log.was_notified(&question)? { Ok::<_, StoreError>(None) } else { open_approval(log, &question) }
        });
        let Some(approval) = untold.await? else { continue };
        match notifier.tell(&approval).await {
            Ok(()) => {
                failures = 0;
                writer.run(false, move |log| log.mark_notified(&approval.id)).await?;
            }
            Err(why) => {
                failures += 1;
                options.tell(Progress::Notice(&format!("[notify] failed, and the next run tries again: {why}")));
            }
        }
    }
    Ok(())
}
