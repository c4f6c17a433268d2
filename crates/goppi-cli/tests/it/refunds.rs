//! Refunds on the bundled orders server, which pays as often as it is asked to.

use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
    time::Duration,
};

use goppi_testkit::provider::{Reply, Request};
use rusqlite::Connection;
use serde_json::{Value, json};

use crate::{
    shop::question,
    support::{Job, UNPRICED, assert_has},
};

/// The order of each refund in force.
fn refunded(orders: &Connection) -> Vec<String> {
    let mut query = orders.prepare("SELECT order_id FROM refunds WHERE cancelled_at IS NULL ORDER BY 1").unwrap();
    query.query_map([], |row| row.get(0)).unwrap().map(Result::unwrap).collect()
}

/// Finds the earphones among the customer's orders, looks them up, and asks for their refund in new words each time.
fn clerk(request: &Request) -> Reply {
    let result = |at: usize| request.results[at].parse::<Value>().unwrap();
    match request.results.len() {
        0 => Reply::call("search_orders", json!({"customer": "이수진"})),
        1 => {
            let found = result(0);
            let order = found["orders"].as_array().unwrap().iter().find(|order| order["product"] == "무선 이어폰");
            Reply::call("get_order", json!({"order_id": order.unwrap()["order_id"]}))
        }
        2 => Reply::text("불량이므로 환불 대상입니다.").and_call(
            "request_refund",
            json!({"order_id": result(1)["order_id"], "reason": format!("소리 불량 ({})", request.number)}),
        ),
        _ => Reply::text(&request.results[2]),
    }
}

#[test]
fn the_refunds_example_asks_refunds_once_and_can_be_undone() {
    let job = Job::example("refunds", clerk);
    job.goppi("run --dry-run").exits(0).says("request_refund").says("ask a person");
    job.run(3);
    let orders = Connection::open(job.path(".goppi/orders.db")).unwrap();
    assert_eq!(question(&job, "proposed")["args"]["order_id"], "20260801-0012");
    assert_has(&job.provider.requests()[0].prompt, "이수진");
    assert!(refunded(&orders).is_empty());

    job.goppi("approve --all").exits(0);
    job.run(0);
    assert_has(&job.read("reports/REQ-001.md"), "89000");
    job.goppi("ask '이수진입니다. 이어폰 환불 다시 부탁드려요.'").exits(0).says("Repeat");
    assert_eq!(refunded(&orders), ["20260801-0012"]);

    job.goppi("undo REQ-001").exits(3);
    job.goppi("approve --all").exits(0);
    job.goppi("undo REQ-001").exits(0);
    assert!(refunded(&orders).is_empty());
}

const KILLS: usize = 500;
/// Jobs killed side by side, since a kill is mostly spent waiting for the next start.
const JOBS: usize = 4;
/// More than any machine gets through between the kills.
const ORDERS: usize = 4_000;

const REFUND_ALL: &str = r#"
items = "orders.txt"
[limits]
concurrency = 2
[servers.orders]
url = "${ORDERS_URL}"
[tools.write.request_refund]
approve = "auto"
key = "{{ args.order_id }}"
ignore = ["reason"]
"#;

const CHECK: &str = r#"
[tools.write.request_refund.check]
tool = "get_order"
args = { order_id = "{{ args.order_id }}" }
done = "result.status == 'refunded'"
not_done = "result.status == 'delivered'"
settle_after = "5s"
"#;

/// What a job came to after its kills and one last, whole run.
struct Aftermath {
    planned: Vec<String>,
    refunded: Vec<String>,
    doubts: usize,
    open: Vec<Value>,
}

fn refund_through_kills(seed: u64, kills: usize, toml: &str) -> Aftermath {
    let reached = Arc::new(AtomicUsize::new(0));
    let reaching = Arc::clone(&reached);
    let mut job = Job::new(&format!("{UNPRICED}{toml}"), move |request| {
        reaching.fetch_max(request.prompt["O-".len()..].parse().unwrap(), Ordering::SeqCst);
        let refund = json!({"order_id": request.prompt, "reason": format!("wording {}", request.number)});
        request.results.last().map_or_else(|| Reply::call("request_refund", refund), Reply::text)
    });
    let ids: Vec<_> = (0..ORDERS).map(|number| format!("O-{number:04}")).collect();
    let rows: String = ids.iter().map(|id| format!("{id},홍길동,텀블러,24000,delivered\n")).collect();
    job.write("shop/orders.csv", format!("order_id,customer,product,amount,status\n{rows}"));
    job.set_var("ORDERS_FILE", "orders.csv");
    let server = job.spawn("-C shop serve orders --http 127.0.0.1:0");
    server.until_it_says("/mcp\n");
    job.set_var("ORDERS_URL", server.so_far().stderr.split_whitespace().last().unwrap());

    // The plan stays ahead of the work, and steps are counted, so that kills land amid it on a machine of any speed.
    let (mut random, mut planned) = (fastrand::Rng::with_seed(seed), &ids[..0]);
    for _ in 0..kills {
        planned = &ids[..reached.load(Ordering::SeqCst) + 20];
        job.write("orders.txt", planned.join("\n"));
        let was_at_work = job.kill_run_after(random.usize(..=8), Duration::from_micros(random.u64(..4_000)));
        assert!(was_at_work, "seed {seed}: it ended before its kill: {}", job.status());
    }
    let (ran, open) = (job.goppi("run"), job.approvals());
    ran.exits(if open.is_empty() { 0 } else { 3 });
    job.goppi("audit --verify").exits(0);
    job.goppi("replay").exits(0);
    let refunded = refunded(&Connection::open(job.path("shop/.goppi/orders.db")).unwrap());
    Aftermath { planned: planned.to_vec(), refunded, doubts: job.events("write_in_doubt").len(), open }
}

#[test]
fn with_a_check_500_kills_double_no_refund_miss_none_and_need_nobody() {
    let refund_all = |seed| {
        let after = refund_through_kills(seed, KILLS / JOBS, &format!("{REFUND_ALL}{CHECK}"));
        assert_eq!((after.refunded, after.open), (after.planned, Vec::new()), "seed {seed}");
        after.doubts
    };
    let doubts: usize = std::thread::scope(|scope| {
        let jobs: Vec<_> = (0..JOBS as u64).map(|seed| scope.spawn(move || refund_all(seed))).collect();
        jobs.into_iter().map(|job| job.join().unwrap()).sum()
    });
    println!("{doubts} writes were left in doubt");
    assert!(doubts >= 25, "too few kills landed in the middle of a write");
}

#[test]
fn without_a_check_kills_double_no_refund_and_each_missing_one_is_listed_as_in_doubt() {
    let Aftermath { planned, refunded, doubts, open } = refund_through_kills(9, 50, REFUND_ALL);
    assert!(doubts > 0 && open.len() == doubts && open.iter().all(|it| it["state"] == "in_doubt"), "{open:?}");
    for id in &planned {
        let count = refunded.iter().filter(|order| *order == id).count();
        let is_listed = open.iter().any(|approval| approval["item"] == *id);
        assert!(count == 1 || (count == 0 && is_listed), "{id} was refunded {count} times");
    }
}
