//! What a server says during a call: its progress, and its requests for input.
//!
//! A call that can be taken up again is let go of, and its item waits like one that needs an approval. That is any
//! read, and a write that its server has ended with `input_required`. Any other call stays open, since to ask again it
//! would have to be sent again.

use std::{
    sync::{
        Mutex,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::{Duration, SystemTime},
};

use futures_util::{FutureExt, future::BoxFuture};
use goppi_core::{
    InputAnswer, InputRequest, Inquiries, Inquiry, ItemId, Millis, Round, Slot, ToolFault, ToolReply,
    ledger::Invocation,
};
use tokio::sync::mpsc;

use super::{
    Progress,
    driver::{Caller, Turn},
    session::Session,
};
use crate::{
    Error, lock,
    mcp::{self, Asking, Continuation, Pausing},
    store::{self, Writer},
    tools::Request,
};

/// How soon an open call notices its answer.
const LOOK_AGAIN: Duration = Duration::from_millis(100);

/// How long after the store last showed an item to be this driver's a write of it may still leave.
pub(super) const CLEARED_FOR: Millis = 2_000;

/// Makes a call, with a person to answer its server.
pub(super) async fn call(
    session: &Session,
    request: Request<'_>,
    caller: Caller<'_>,
) -> Result<Result<ToolReply, ToolFault>, Error> {
    let (asks, mut asked) = mpsc::unbounded_channel();
    let unused = Mutex::new(caller.inquiries.clone());
    let hearing = Hearing { session, request, caller, unused, asks, has_held: AtomicBool::new(false) };
    let (item, tool) = (&caller.task.scope.id, &request.target.tool);
    let tell = |progress: mcp::Progress| session.options.tell(Progress::Tool { item, tool, progress: &progress });
    let (answer, pause) = (|question| hearing.answer(question), |round| hearing.pause(round));
    let clearance = || clearance(session.writer.clone(), caller.task.item, caller.turn).boxed();
    let earlier = continuation(caller.inquiries);
    let asking = Asking {
        input: (!session.options.dry_run).then_some(&answer),
        progress: session.options.follow.then_some(&tell),
    };
    let pausing = Pausing {
        pause: (caller.call.is_some() && !session.options.dry_run).then_some(&pause),
        earlier: earlier.as_ref(),
        clearance: (request.is_write && session.is_remote).then_some(&clearance),
    };
    let result = tokio::select! {
        biased;
        Some(inquiries) = asked.recv() => Err(ToolFault::Asks(inquiries)),
        result = session.toolbox.call_asking(request, asking, pausing) => result?,
    };
    Ok(match asked.try_recv() {
        Ok(inquiries) => Err(ToolFault::Asks(inquiries)),
        // What a read gives when the stop cancelled its question is not worth keeping.
        _ if !request.is_write && hearing.has_held.load(Relaxed) && session.stop.is_cancelled() => {
            Err(ToolFault::NoReply("goppi stopped while the server waited for input".into()))
        }
        _ => result,
    })
}

/// Until when a write may leave, or `None` if its item has been taken over. A process that stalled after recording a
/// write's intent must not send it once another has settled the doubt.
async fn clearance(writer: Writer, item: ItemId, turn: Turn) -> Option<SystemTime> {
    let mut confirmed_at = turn.confirmed_at;
    while store::now() - confirmed_at > CLEARED_FOR / 2 {
        confirmed_at = store::now();
        writer.read(move |log| log.still_at(item, turn.seq)).await.ok()?;
    }
    Some(SystemTime::UNIX_EPOCH + Duration::from_millis((confirmed_at + CLEARED_FOR).unsigned_abs()))
}

fn continuation(inquiries: &Inquiries) -> Option<Continuation> {
    let answers = inquiries.iter().filter_map(|(inquiry, answer)| {
        Some((inquiry.round.as_ref()?.key.clone(), inquiry.request.clone(), answer.clone()?))
    });
    Some(Continuation { state: inquiries.first()?.0.round.as_ref()?.state.clone(), answers: answers.collect() })
}

struct Hearing<'a> {
    session: &'a Session,
    request: Request<'a>,
    caller: Caller<'a>,
    /// The recorded answers that this send has not been given yet.
    unused: Mutex<Inquiries>,
    /// Takes the questions for which the call is let go of.
    asks: mpsc::UnboundedSender<Vec<Inquiry>>,
    has_held: AtomicBool,
}

impl Hearing<'_> {
    fn inquiry(&self, request: InputRequest, number: Option<usize>, round: Option<Round>) -> Inquiry {
        let call = Invocation { target: self.request.target.clone(), args: self.request.args.clone() };
        let slot = self.caller.call.zip(number).map(|(call, number)| Slot { call, number });
        Inquiry { call, request, slot, round }
    }

    fn pause(&self, mcp::Round { state, questions }: mcp::Round) {
        let inquiry =
            |(number, (key, request))| self.inquiry(request, Some(number), Some(Round { key, state: state.clone() }));
        let _ = self.asks.send(questions.into_iter().enumerate().map(inquiry).collect());
    }

    fn answer(&self, question: InputRequest) -> BoxFuture<'static, InputAnswer> {
        // A question that may be another call's can neither be given this call's answer nor be let go of.
        if self.request.is_write || question.ambiguous {
            return self.hold(question);
        }
        let mut unused = lock(&self.unused);
        let recorded = unused.iter().position(|(inquiry, _)| inquiry.request == question);
        if let Some(answer) = recorded.and_then(|place| unused.remove(place).1) {
            return std::future::ready(answer).boxed();
        }
        // An answer that went unused means that the server words its question anew each time.
        if !unused.is_empty() {
            return self.hold(question);
        }
        let _ = self.asks.send(vec![self.inquiry(question, Some(self.caller.inquiries.len()), None)]);
        std::future::pending().boxed()
    }

    /// Records the question, and waits for its answer from whichever process.
    fn hold(&self, question: InputRequest) -> BoxFuture<'static, InputAnswer> {
        self.has_held.store(true, Relaxed);
        let (inquiry, item, name) =
            (self.inquiry(question, None, None), self.caller.task.item, self.caller.task.scope.id.clone());
        let Session { connections, options, stop, held, .. } = self.session;
        let (writer, options, stop, held) = (connections.writer.clone(), options.clone(), stop.clone(), held.clone());
        let waiting = async move {
            let for_guard = writer.clone();
            // The guard is made along with the question, so that it withdraws it even if nobody is left to receive it.
            let recorded = writer.run(false, move |log| {
                Ok(Held { id: log.hold_question(item, inquiry.clone())?, writer: for_guard.clone() })
            });
            let question = recorded.await.ok()?;
            lock(&held).push(question.id.clone());
            options.tell(Progress::Held { item: &name, id: &question.id });
            while stop.run_until_cancelled(tokio::time::sleep(LOOK_AGAIN)).await.is_some() {
                let id = question.id.clone();
                if let Some(response) = writer.read(move |log| log.question(&id)).await.ok()??.response {
                    return Some(response.answer);
                }
            }
            let id = question.id.clone();
            writer.run(false, move |log| log.withdraw_question(&id, "goppi was stopped")).await.ok()
        };
        waiting.map(|answer| answer.unwrap_or(InputAnswer::Cancel)).boxed()
    }
}

/// A question whose call is open. It is withdrawn when the server no longer waits for it.
struct Held {
    id: String,
    writer: Writer,
}

impl Drop for Held {
    fn drop(&mut self) {
        let id = std::mem::take(&mut self.id);
        // The first poll queues the operation, and nobody needs its outcome.
        self.writer
            .run(false, move |log| log.withdraw_question(&id, "the server no longer waits for it"))
            .now_or_never();
    }
}
