fn main() {
    let folder = std::env::var("OUT_DIR").unwrap();
    std::fs::write(format!("{folder}/answer.rs"), (6 * 7).to_string()).unwrap();
}
