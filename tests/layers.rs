//! Each folder of `src/` imports only from the layers below it.

use std::fs;
use std::path::Path;

/// From the bottom up. Folders in one layer may not import each other.
const LAYERS: [&[&str]; 6] =
    [&["base"], &["features", "emissions"], &["mesh", "tree"], &["train"], &["model"], &["apps"]];

fn layer(folder: &str) -> Option<usize> {
    LAYERS.iter().position(|layer| layer.contains(&folder))
}

/// The first name of `path`, or of each path in the group that it starts with.
fn first_names(path: &str) -> Vec<String> {
    let name = |path: &str| path.trim().chars().take_while(|c| c.is_alphanumeric()).collect();
    let Some(group) = path.strip_prefix('{') else { return vec![name(path)] };
    let (mut names, mut depth) = (vec![name(group)], 0);
    for (at, c) in group.char_indices() {
        match c {
            '}' if depth == 0 => break,
            ',' if depth == 0 => names.push(name(&group[at + 1..])),
            _ => depth += i32::from(c == '{') - i32::from(c == '}'),
        }
    }
    names
}

/// The folders that `source` may not use, if it is a module `depth` levels below the root.
fn forbidden(source: &str, own: &str, depth: usize) -> Vec<String> {
    let code: String = source.lines().filter_map(|line| line.split("//").next()).collect();
    let to_root = "super::".repeat(depth);
    let paths = code.split("crate::").skip(1).chain(code.split(&to_root).skip(1));
    // The names that the root re-exports have no layer; inside the crate, only `base`'s are used.
    paths.flat_map(first_names).filter(|name| name != own && layer(name) >= layer(own)).collect()
}

fn check_folder(folder: &Path, own: &str, depth: usize) {
    for path in fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
        if path.is_dir() {
            check_folder(&path, own, depth + 1);
        } else if path.extension().is_some_and(|extension| extension == "rs") {
            let depth = depth + usize::from(!path.ends_with("mod.rs"));
            let found = forbidden(&fs::read_to_string(&path).unwrap(), own, depth);
            assert!(found.is_empty(), "{} imports {found:?}", path.display());
        }
    }
}

#[test]
fn no_layer_imports_from_above_or_beside_it() {
    for entry in fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/src")).unwrap() {
        let path = entry.unwrap().path();
        let name = path.file_name().unwrap().to_str().unwrap();
        if name != "lib.rs" && !name.starts_with('.') {
            assert!(layer(name).is_some(), "{name} is in no layer");
            check_folder(&path, name, 1);
        }
    }
}

#[test]
fn forbidden_imports_are_found_however_they_are_written() {
    let source = "use crate::{Result, base::{grid, simd},\n tree::Tree}; // crate::train
        use crate::mesh::Sizes; crate::apps::video::f(); super::super::train::kmeans::fit();";
    assert_eq!(forbidden(source, "mesh", 2), ["tree", "apps", "train"]);
}
