//! The travel server and the bounds of its folder.

use std::{fs, path::Path};

use goppi_servers::Builtin;
use rmcp::model::ReadResourceRequestParams;
use serde_json::{Value, json};

use crate::support::{Client, assert_says, settings};

async fn read(travel: &Client, uri: &str) -> Result<Value, String> {
    let result = travel.peer.read_resource(ReadResourceRequestParams::new(uri)).await;
    result.map(|result| json!(result.contents[0])).map_err(|error| error.to_string())
}

/// Without the right to make links, which Windows grants only to developers, the name is simply absent.
fn link(target: &Path, name: &Path) -> bool {
    #[cfg(unix)]
    return std::os::unix::fs::symlink(target, name).map(|()| true).unwrap();
    #[cfg(windows)]
    return match target.is_dir() {
        true => std::os::windows::fs::symlink_dir(target, name).is_ok(),
        false => std::os::windows::fs::symlink_file(target, name).is_ok(),
    };
}

#[tokio::test]
async fn the_sample_has_products_pages_and_resources() {
    let travel = Client::open(Builtin::Travel, &settings("unused".as_ref(), &[])).await;
    for region in ["부산", "busan", "부산광역시"] {
        let found = travel.call("find_products", json!({ "region": region })).await.unwrap();
        let product = &found["products"][0];
        let shown = json!([found["total"], product["product_id"], product["name"], product["price"]]);
        assert_eq!(shown, json!([1, "P03", "부산 야경과 시장 1박 2일", 180_000]));
    }
    let none = travel.call("find_products", json!({ "region": "평창" })).await.unwrap();
    assert_eq!(none["products"], json!([]));
    assert_says(&none["other_regions"], "제주");
    assert_says(&travel.call("get_product", json!({ "product_id": "P03" })).await.unwrap()["details"], "자갈치시장");
    assert_says(travel.call("get_product", json!({ "product_id": "P99" })).await.unwrap_err(), "There is no product");
    assert_says(&read(&travel, "travel:///README.md").await.unwrap()["text"], "fictional");
}

#[tokio::test]
async fn a_folder_offers_its_own_files_and_no_others() {
    let folder = tempfile::tempdir().unwrap();
    let (data, outside) = (folder.path().join("data"), folder.path().join("outside.md"));
    fs::create_dir_all(data.join("안내")).unwrap();
    let product = |id| json!({ "product_id": id, "name": "산책", "region": "강릉", "price": 1000 });
    fs::write(data.join("products.json"), json!([product("T1"), product("../outside")]).to_string()).unwrap();
    fs::write(data.join("안내/a b%.txt"), "안녕").unwrap();
    fs::write(data.join("map.png"), b"\x89PNG").unwrap();
    fs::write(data.join(".env"), "private").unwrap();
    fs::write(&outside, "private").unwrap();
    link(&outside, &data.join("T1.md"));
    link(folder.path(), &data.join("up"));
    link(&data.join(".env"), &data.join("env.txt"));
    let inner_links = usize::from(link(&data.join("map.png"), &data.join("same.png")));

    let travel = Client::open(Builtin::Travel, &settings(folder.path(), &[("TRAVEL_DIR", "data")])).await;
    let resources = travel.peer.list_all_resources().await.unwrap();
    assert_eq!(resources.len(), 3 + inner_links, "{resources:?}");
    assert_eq!(read(&travel, &resources[0].uri).await.unwrap()["blob"], "iVBORw==");
    assert_eq!(read(&travel, &resources.last().unwrap().uri).await.unwrap()["text"], "안녕");

    let absolute = outside.to_str().unwrap();
    for name in
        ["../outside.md", "%2E%2E%2Foutside.md", absolute, "T1.md", "up/outside.md", ".env", "env.txt", "안내", ""]
    {
        assert_says(read(&travel, &format!("travel:///{name}")).await.unwrap_err(), "no such resource");
    }
    for id in ["T1", "../outside"] {
        assert_eq!(travel.call("get_product", json!({ "product_id": id })).await.unwrap()["details"], Value::Null);
    }
}

#[test]
fn a_missing_or_empty_folder_is_refused() {
    let folder = tempfile::tempdir().unwrap();
    let refusal = |path| Builtin::Travel.open(&settings(folder.path(), &[("TRAVEL_DIR", path)])).unwrap_err();
    assert_says(refusal("absent"), "cannot open TRAVEL_DIR");
    assert_says(refusal("."), "products.csv or products.json");
}
