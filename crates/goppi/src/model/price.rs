//! What a call cost.

use std::sync::{Arc, OnceLock};

use genai_prices::{Calculator, PriceRequest, UsageKey};
use goppi_core::Usage;

use super::{Prices, endpoint::Vendor};

/// Prices the calls of one model. The built-in table takes tens of milliseconds to load, so that is done off the
/// runtime's thread, while the first call is under way.
pub(super) struct Pricer {
    given: Option<Prices>,
    /// `None` for a model on the user's own machine.
    lookup: Option<Arc<Lookup>>,
    loaded: tokio::sync::OnceCell<()>,
}

struct Lookup {
    model: String,
    address: String,
    vendor: &'static str,
    listing: OnceLock<Option<Listing>>,
}

struct Listing {
    provider: String,
    context_window: Option<u64>,
}

impl Lookup {
    fn listing(&self) -> Option<&Listing> {
        self.listing.get_or_init(|| self.search()).as_ref()
    }

    fn search(&self) -> Option<Listing> {
        let table = Calculator::bundled();
        // An address that the table does not know is taken for a gateway to the vendor.
        let provider = table.find_provider(None, Some(&self.address)).ok()?.map_or(self.vendor, |known| known.id());
        let usage = genai_prices::Usage::new();
        let found = table.calculate(&PriceRequest::new(&self.model, &usage).with_provider_id(provider)).ok()?;
        let models = table.find_provider(Some(provider), None).ok()??.models();
        let model = models.into_iter().find(|model| model.id() == found.model_id);
        Some(Listing { provider: found.provider_id, context_window: model.and_then(|model| model.context_window()) })
    }
}

impl Pricer {
    pub fn new(vendor: Vendor, model: &str, address: &str, given: Option<Prices>) -> Self {
        let vendor = match vendor {
            Vendor::OpenAi => "openai",
            Vendor::Anthropic => "anthropic",
            Vendor::Ollama => return Self::free(given),
        };
        let lookup = Lookup { model: model.to_owned(), address: address.to_owned(), vendor, listing: OnceLock::new() };
        Self { lookup: Some(Arc::new(lookup)), ..Self::free(given) }
    }

    pub fn free(given: Option<Prices>) -> Self {
        Self { given, lookup: None, loaded: tokio::sync::OnceCell::new() }
    }

    /// Starts to load the table.
    pub fn warm(&self) -> Option<tokio::task::JoinHandle<bool>> {
        let lookup = self.lookup.clone()?;
        Some(tokio::task::spawn_blocking(move || lookup.listing().is_some()))
    }

    pub fn context_window(&self) -> Option<u64> {
        self.lookup.as_ref()?.listing()?.context_window
    }

    /// The most that so many tokens can cost, whichever way they are cached and on whichever of `tiers`.
    pub async fn most(&self, input: u64, output: u64, tiers: &[&str]) -> Option<f64> {
        let plain = Usage { input, output, ..Usage::default() };
        let mut most = self.cost(Some(plain), None).await?;
        for usage in [Usage { cache_write: input, ..plain }, Usage { cache_read: input, ..plain }] {
            most = most.max(self.cost(Some(usage), None).await.unwrap_or(most));
        }
        for tier in tiers {
            let cached = Usage { cache_write: input, ..plain };
            for usage in [plain, cached] {
                most = most.max(self.cost(Some(usage), Some(tier)).await.unwrap_or(most));
            }
        }
        Some(most)
    }

    /// `tier` is the service tier that the provider says it used.
    pub async fn cost(&self, usage: Option<Usage>, tier: Option<&str>) -> Option<f64> {
        let lookup = match (self.given, &self.lookup) {
            (Some(prices), _) => return Some(at_prices(usage?, prices)),
            (None, None) => return Some(0.0),
            (None, Some(lookup)) => lookup,
        };
        let usage = usage?;
        let load = || async {
            futures_util::future::OptionFuture::from(self.warm()).await;
        };
        self.loaded.get_or_init(load).await;
        let counts = [
            (UsageKey::INPUT_TOKENS, usage.input),
            (UsageKey::OUTPUT_TOKENS, usage.output),
            (UsageKey::CACHE_READ_TOKENS, usage.cache_read),
            (UsageKey::CACHE_WRITE_TOKENS, usage.cache_write),
        ];
        let counts = counts.into_iter().filter(|(_, count)| *count > 0).map(|(key, n)| (key, n as f64)).collect();
        let mut request = PriceRequest::new(&lookup.model, &counts).with_provider_id(&lookup.listing()?.provider);
        if let Some(tier) = tier.filter(|tier| *tier != "default") {
            request = request.with_price_context("service_tier", tier);
        }
        Some(Calculator::bundled().calculate(&request).ok()?.total_price)
    }
}

fn at_prices(usage: Usage, prices: Prices) -> f64 {
    let fresh = usage.input.saturating_sub(usage.cache_read).saturating_sub(usage.cache_write);
    let parts = [
        (fresh, prices.input),
        (usage.cache_read, prices.cached.unwrap_or(prices.input)),
        (usage.cache_write, prices.cache_write.unwrap_or(prices.input)),
        (usage.output, prices.output),
    ];
    parts.iter().map(|(tokens, price)| *tokens as f64 * price).sum::<f64>() / 1e6
}
