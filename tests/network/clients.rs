//! The guest's tools trust the proxy.

use caged::Isolation;

use crate::secrets::world_with;
use crate::world::sh;

const JAVA_CLIENT: &str = r#"class Get { public static void main(String[] a) throws Exception {
    var url = java.net.URI.create("https://api.test/java").toURL();
    System.out.println(((java.net.HttpURLConnection) url.openConnection()).getResponseCode());
} }"#;

pub async fn every_languages_client_trusts_the_proxy(isolation: Isolation) {
    let (world, _site) = world_with(&["api.test"]).await;
    let builder = world.sandbox(isolation).template("test-tools").memory_mib(1024).persistent(true);
    let sandbox =
        builder.secret("TOKEN").create().await.expect("`cargo xtask test` builds the image");
    sandbox.write_file("Get.java", JAVA_CLIENT).await.unwrap();
    assert!(sh(&sandbox, "python3 --version").await.starts_with("Python 3.13"));
    let clients = [
        "curl -sSo /dev/null -w '%{http_code}\\n' https://api.test",
        r#"node -e 'fetch("https://api.test").then(it => console.log(it.status))'"#,
        r#"python3 -c 'import urllib.request as it; print(it.urlopen("https://api.test").status)'"#,
        r#"python3 -c 'import requests as it; print(it.get("https://api.test").status_code)'"#,
        r#"python3 -c 'import httpx as it; print(it.get("https://api.test").status_code)'"#,
        "java Get.java",
    ];
    for client in clients {
        assert_eq!(sh(&sandbox, client).await, "200\n", "{client}");
    }

    // This is how Debian makes the store of a Java that is installed later.
    let install = "rm $store; dpkg-trigger --no-await update-ca-certificates-java-fresh; dpkg --triggers-only -a";
    let store = "store=/etc/ssl/certs/java/cacerts";
    let output =
        sh(&sandbox, &format!("{store}; {{ {install}; }} > /dev/null; java Get.java")).await;
    assert_eq!(output, "200\n");

    // And this is the form in which other builds of Java bring theirs.
    let convert = "keytool -J-Dkeystore.pkcs12.certProtectionAlgorithm=NONE -J-Dkeystore.pkcs12.macAlgorithm=NONE \
        -importcert -noprompt -alias own -file /etc/ssl/certs/ISRG_Root_X1.pem -storetype pkcs12 -keystore $store";
    let output = sh(&sandbox, &format!("{store}; rm $store; {convert}; java Get.java")).await;
    assert!(output.contains("unable to find valid certification path"), "{output}");
    sandbox.stop().await.unwrap();
    sandbox.wake().await.unwrap();
    let list =
        "keytool -list -v -cacerts -storepass changeit 2>&1 | grep -c 'Owner: CN=ISRG Root X1'";
    assert_eq!(sh(&sandbox, &format!("java Get.java; {list}")).await, "200\n1\n");
}

pub async fn a_guest_without_a_store_gets_one(isolation: Isolation) {
    let (world, _site) = world_with(&["api.test"]).await;
    let sandbox = world.sandbox(isolation).persistent(true).secret("TOKEN").create().await.unwrap();
    assert_eq!(sh(&sandbox, "rm -r /etc/ssl/certs /usr/local/share/ca-certificates").await, "");
    sandbox.stop().await.unwrap();
    sandbox.wake().await.unwrap();
    assert!(sh(&sandbox, "curl -sS https://api.test").await.starts_with("GET "));
}
