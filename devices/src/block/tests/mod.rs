mod layers;
mod requests;

use std::fs::File;
use std::os::unix::fs::FileExt;

fn file_with(content: &[u8]) -> File {
    let file = tempfile::tempfile().unwrap();
    file.write_all_at(content, 0).unwrap();
    file
}

fn content_of(file: &File) -> Vec<u8> {
    let mut content = vec![0; file.metadata().unwrap().len().try_into().unwrap()];
    file.read_exact_at(&mut content, 0).unwrap();
    content
}

fn share(file: &File) -> File {
    file.try_clone().unwrap()
}
