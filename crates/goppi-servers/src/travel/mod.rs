//! The `travel` server: products from a data folder, whose files are its resources.

pub(crate) mod resources;

use std::{collections::BTreeSet, sync::Arc};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    Error, Settings,
    error::ToolError,
    folder::Folder,
    server::{Effect, Offer},
    table, text,
};

/// The most products, or regions, in one result.
const MAX_LISTED: usize = 100;

const SAMPLE: [(&str, &[u8]); 6] = [
    ("P01.md", include_bytes!("sample/P01.md")),
    ("P02.md", include_bytes!("sample/P02.md")),
    ("P03.md", include_bytes!("sample/P03.md")),
    ("P04.md", include_bytes!("sample/P04.md")),
    ("README.md", include_bytes!("sample/README.md")),
    ("products.csv", include_bytes!("sample/products.csv")),
];

struct Catalogue {
    folder: Arc<Folder>,
    products: Vec<Product>,
}

pub(crate) fn open(settings: &Settings) -> Result<Offer, Error> {
    let folder = Arc::new(open_folder(settings)?);
    let products = read_products(&folder)?;
    let catalogue = &Arc::new(Catalogue { folder: Arc::clone(&folder), products });
    Ok(Offer::default()
        .tool("find_products", "List the travel products of a region.", Effect::Reads, catalogue, find_products)
        .tool("get_product", "Get a travel product's details by its id.", Effect::Reads, catalogue, get_product)
        .files(folder))
}

fn open_folder(settings: &Settings) -> Result<Folder, Error> {
    let Some(path) = settings.path("TRAVEL_DIR") else { return Ok(Folder::Sample(&SAMPLE)) };
    path.canonicalize()
        .map(Folder::Disk)
        .map_err(|error| Error::file(path, format_args!("cannot open TRAVEL_DIR: {error}")))
}

fn read_products(folder: &Folder) -> Result<Vec<Product>, Error> {
    for name in ["products.csv", "products.json"] {
        let path = folder.root().join(name);
        if let Some(bytes) = folder.read(name).map_err(|error| Error::file(&path, error))? {
            return table::parse(&path, &bytes, "product_id", Product::from_row);
        }
    }
    Err(Error::file(folder.root(), "TRAVEL_DIR must hold products.csv or products.json"))
}

#[derive(Clone, Serialize, JsonSchema)]
struct Product {
    product_id: String,
    name: String,
    region: String,
    price: serde_json::Number,
    currency: String,
    duration: Option<String>,
    summary: Option<String>,
}

impl Product {
    fn from_row(row: &table::Row) -> Result<Self, String> {
        Ok(Self {
            product_id: row.text("product_id")?,
            name: row.text("name")?,
            region: row.text("region")?,
            price: row.money("price")?,
            currency: row.currency()?,
            duration: row.optional("duration")?,
            summary: row.optional("summary")?,
        })
    }

    /// "부산 Busan" is found by 부산, busan and 부산광역시.
    fn is_in(&self, wanted: &str) -> bool {
        let region = text::fold(&self.region);
        let mut words = self.region.split_whitespace().map(text::fold);
        region.contains(wanted) || words.any(|word| word == crate::weather::stem(wanted))
    }
}

#[derive(Deserialize, JsonSchema)]
struct Region {
    /// The name of a city or region.
    region: String,
}

#[derive(Serialize, JsonSchema)]
struct Found {
    /// How many products the region has. The first 100 are listed.
    total: usize,
    products: Vec<Product>,
    /// When nothing is found, the regions that have products.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    other_regions: Vec<String>,
}

async fn find_products(catalogue: Arc<Catalogue>, input: Region) -> Result<Found, ToolError> {
    let wanted = text::fold(&text::name("region", &input.region)?);
    let found: Vec<_> =
        catalogue.products.iter().filter(|product| !wanted.is_empty() && product.is_in(&wanted)).collect();
    let mut regions = BTreeSet::new();
    if found.is_empty() {
        regions.extend(catalogue.products.iter().map(|product| &product.region));
    }
    Ok(Found {
        total: found.len(),
        products: found.into_iter().take(MAX_LISTED).cloned().collect(),
        other_regions: regions.into_iter().take(MAX_LISTED).cloned().collect(),
    })
}

#[derive(Deserialize, JsonSchema)]
struct ProductId {
    /// The product's id.
    product_id: String,
}

#[derive(Serialize, JsonSchema)]
struct Details {
    #[serde(flatten)]
    product: Product,
    /// The product's own page, if it has one.
    details: Option<String>,
}

async fn get_product(catalogue: Arc<Catalogue>, input: ProductId) -> Result<Details, ToolError> {
    let id = text::name("product_id", &input.product_id)?;
    let Some(product) = catalogue.products.iter().find(|product| product.product_id == id).cloned() else {
        return Err(ToolError(format!("There is no product {id:?}. Use find_products to see the ids.")));
    };
    let page = tokio::task::spawn_blocking(move || catalogue.folder.read(&format!("{id}.md"))).await?;
    let page = page.map_err(|error| ToolError(format!("Cannot read {}.md: {error}.", product.product_id)))?;
    Ok(Details { product, details: page.map(|bytes| String::from_utf8_lossy(&bytes).into_owned()) })
}
