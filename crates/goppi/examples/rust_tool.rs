//! Runs a job from Rust, with a tool that is a Rust function. The stock figures are fictional.

use goppi::{Function, Job, Options, Records, Vars};

const JOB: &str = r#"
prompt = "How many of the product {{ item }} are in stock?"
items = ["earphones", "keyboard"]
require = ["count_stock"]

[tools]
read = ["count_stock"]
"#;

#[derive(serde::Deserialize, schemars::JsonSchema)]
struct Product {
    /// The product's name.
    name: String,
}

async fn count_stock(product: Product) -> Result<u32, String> {
    match product.name.as_str() {
        "earphones" => Ok(12),
        "keyboard" => Ok(3),
        other => Err(format!("there is no product {other:?}")),
    }
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), goppi::Error> {
    // The log and the reports go into this folder.
    let folder = "stock-job";
    let tool = Function::new("count_stock", "Counts how many of a product are in stock.", count_stock);
    let job = Job::parse(folder, JOB, Vars::from_process())?.with_tool(tool);

    let summary = goppi::run(job, Options::default()).await?;
    println!("{:?}: {:?}", summary.outcome, summary.status.items);
    println!("{:?}", Records::open(folder)?.story(None, "earphones")?.answer);
    Ok(())
}
