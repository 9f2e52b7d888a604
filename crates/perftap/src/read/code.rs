//! Finds the source and the machine code that a recording refers to.

use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result};
use perftap_binary::Image;
use perftap_binary::names::{Search, find_image};
use perftap_format::{Extent, Module};
use perftap_report::display::escape::printable;
use perftap_report::views::{Binaries, MachineCode, SourceText, Sources};

/// No source file is larger; SQLite's amalgamation has 9 MB.
const MAX_SOURCE_SIZE: u64 = 256 << 20;

/// The folders of `--source-path`.
pub struct SourcePaths<'a>(pub &'a [PathBuf]);

impl Sources for SourcePaths<'_> {
    /// Tries each suffix of the path, longest first, under each folder, then the path itself.
    fn candidates(&self, path: &str) -> Vec<SourceText> {
        let parts: Vec<_> =
            Path::new(path).components().filter(|it| *it != Component::RootDir).collect();
        let suffixes = (0..parts.len()).map(|start| parts[start..].iter().collect::<PathBuf>());
        let moved =
            suffixes.flat_map(|suffix| self.0.iter().map(move |folder| folder.join(&suffix)));
        moved.chain([path.into()]).filter_map(|path| read_source(&path)).collect()
    }
}

fn read_source(path: &Path) -> Option<SourceText> {
    // The path comes from the recording, and might name a device or a pipe.
    let metadata = fs::metadata(path)
        .ok()
        .filter(|it| it.is_file() && (1..=MAX_SOURCE_SIZE).contains(&it.len()))?;
    let (bytes, modified) = (fs::read(path).ok()?, metadata.mtime().max(0) as u64);
    Some(SourceText { path: path.display().to_string(), bytes, modified })
}

/// The folders of `--symbol-path`.
pub struct SymbolPaths<'a>(pub &'a [PathBuf]);

impl Binaries for SymbolPaths<'_> {
    fn code(&self, module: &Module, extents: &[Extent]) -> Result<MachineCode> {
        let path = Path::new(&module.path);
        let image = match module.build_id.is_empty() {
            true => map_if_unmodified(path, module.modified),
            false => find_image(&module.build_id, path, &Search::new(self.0.to_vec())),
        };
        let name = printable(&module.path);
        let image = image.filter(|image| !image.is_debug_only()).with_context(|| {
            format!(
                "{name} is gone, or is another build than was recorded; --symbol-path DIR finds a \
                 copy by its build id, and `--view ips` needs none"
            )
        })?;
        let bytes = |extent: &Extent| image.bytes_at(extent.start, extent.size).map(<[u8]>::to_vec);
        let bytes = extents.iter().map(bytes).collect::<Option<_>>();
        let bytes =
            bytes.with_context(|| format!("{name} has no code where the recording says"))?;
        Ok(MachineCode { bytes, arch: image.arch() })
    }
}

/// Without a build id, only the mtime shows that a file is still the one that was recorded.
fn map_if_unmodified(path: &Path, modified: u64) -> Option<Image> {
    fs::metadata(path)
        .ok()
        .filter(|it| it.is_file() && u64::try_from(it.mtime()) == Ok(modified))?;
    Image::map(&File::open(path).ok()?).ok()
}
