"""Which files under a path hold a recording, which belong together, and which label one."""

from collections import Counter
from dataclasses import dataclass, field
from glob import escape
from pathlib import Path, PurePosixPath

from edgeda.core.errors import DataError
from edgeda.firmware_bridge.files import edge_impulse, formats, intervals, phone, sensor_files
from edgeda.firmware_bridge.files.intervals import LabelFile, read_label_file
from edgeda.firmware_bridge.files.labelling import layout_pattern, time_in_name
from edgeda.firmware_bridge.files.options import ReadOptions, ReadRequest
from edgeda.firmware_bridge.files.sheets import sheets_of
from edgeda.firmware_bridge.files.sources import Source, list_sources

_ABOUT = ("readme", "license", "licence", "metadata", "notes")


@dataclass(eq=False)
class Entry:
    """One recording's files, and what is known of it before they are read.

    `path` is the one that may label it. `start` is the time that it is named by.
    """

    path: PurePosixPath
    sources: list[Source]
    notes: list[str] = field(default_factory=list)
    label: str | None = None
    domain: str | None = None
    start: float | None = None
    label_file: LabelFile | None = None
    labelling: edge_impulse.FileLabels | None = None


def find_entries(path: Path, request: ReadRequest) -> list[Entry]:
    """In the order that people number files."""
    options, listed = request.options, list_sources(path)
    sources = [s for file in listed for s in (sheets_of(file) if _is_workbook(file) else [file])]
    tracks = {s.name: found for s in sources if (found := read_label_file(s, options))}
    if len(sources) == 1 and not (path.is_dir() or sources[0].archive):
        if tracks:
            raise DataError(
                f"{path} holds labels as intervals, and no samples.",
                "Give the recording, with this file as --label-file.",
            )
        entries = [Entry(sources[0].path, sources)]
        tracks = _tracks_beside(path, options) if request.labelled else {}
    else:
        entries = _entries([source for source in sources if source.name not in tracks])
    refusal = next(filter(None, map(formats.refusal, sources)), None)
    if not entries:
        raise refusal or DataError(
            f"{path} holds no recording.",
            f"Recordings end in {', '.join((*formats.READERS, *formats.WORKBOOKS))} or .zip.",
        )
    listing = edge_impulse.labels_around(path) | edge_impulse.read_label_files(sources)
    starts = [time_in_name(entry.path) for entry in entries]
    dated = len(entries) > 1 and None not in starts
    for entry, start in zip(entries, starts, strict=True):
        entry.labelling = listing.get(entry.path)
        if not path.is_dir() and len(entry.path.parts) > 1:
            entry.path = PurePosixPath(*entry.path.parts[1:])  # the zip's name is no class
        entry.start = start if dated else None
    if options.layout:
        entries = _by_layout(path, entries, options.layout, request.labelled)
    if refusal:
        entries[0].notes.append(f"Not every file beside it is read. {refusal}")
    if request.labelled:
        _pair(entries, list(tracks.values()), options)
    return entries


def _is_workbook(source: Source) -> bool:
    return source.suffix in formats.WORKBOOKS and source.path.stem.lower() not in _ABOUT


def _entries(sources: list[Source]) -> list[Entry]:
    """An app's export is one recording, and so are files that differ only in the sensor."""
    folders: dict[PurePosixPath, list[Source]] = {}
    for source in sources:
        snapshot = source.suffix[1:].isdigit() or not source.suffix
        known = source.suffix in formats.READERS or (snapshot and time_in_name(source.path))
        if known and source.path.parent.name.lower() != "meta":
            folders.setdefault(source.path.parent, []).append(source)
    entries, loose = [], []
    for folder, files in folders.items():
        sensors = [s for s in files if phone.sensor_of(s)]
        if sensors := sensors or [s for s in files if phone.is_watch_file(s)]:
            notes, files = phone.platform_notes(files), phone.strangers(files)
            entries.append(Entry(sensors[0].path if files else folder, sensors, notes))
        loose += [source for source in files if source.path.stem.lower() not in _ABOUT]
    loose = _recordings(loose, others=bool(entries))
    packed = Counter(source.archive for source in loose)
    for path, files in sensor_files.by_recording(loose):
        archive = files[0].archive
        alone = archive == files[0].path.parent and packed[archive] == len(files)
        entries.append(Entry(archive if archive and alone else path, files))
    place = {source.name: number for number, source in enumerate(sources)}
    return sorted(entries, key=lambda entry: place[entry.sources[0].name])


def _recordings(files: list[Source], others: bool) -> list[Source]:
    """Beside sure recordings, text is one only if it is mostly numbers, and other JSON never."""
    files = [source for source in files if not formats.refusal(source)]
    documents = {s.name for s in files if s.suffix == ".json" and not edge_impulse.is_sample(s)}
    kept = [source for source in files if source.name not in documents]
    if others or any(s.suffix == ".json" or formats.is_surely_recording(s) for s in kept):
        return [s for s in kept if s.suffix in (".json", ".bin") or not _is_prose(s)]
    return kept or [source for source in files if not _is_prose(source)]


def _is_prose(source: Source) -> bool:
    if source.suffix not in formats.MAYBE_NOTES:
        return False
    head = source.head(1 << 14).replace(b"\0", b"")
    return 4 * sum(map(head.count, b"0123456789")) <= len(head)


def _by_layout(path: Path, entries: list[Entry], layout: str, needed: bool) -> list[Entry]:
    """Those that it fits. A flag applies to all DATA, so a target need not fit it at all."""
    pattern = layout_pattern(layout)
    above = (path if path.is_dir() else path.parent).resolve().as_posix()
    for prefix in ("", f"{above}/"):
        fitting: list[Entry] = []
        others: list[Entry] = []
        for entry in entries:
            paths = (*(source.path for source in entry.sources), entry.path)
            if found := next(filter(None, (pattern.search(f"{prefix}{p}") for p in paths)), None):
                entry.label, entry.domain = map(found.groupdict().get, ("label", "domain"))
            (fitting if found else others).append(entry)
        if fitting:
            if others:
                fitting[0].notes.append(
                    f"Files that do not fit --layout are left out: {len(others):,}, such as "
                    f"{others[0].sources[0].path}."
                )
            return fitting
    if needed:
        raise DataError(
            f"No recording in {path} fits --layout {layout}.",
            f"One of its paths is {entries[0].sources[0].path}.",
        )
    return entries


def _tracks_beside(file: Path, options: ReadOptions) -> dict[str, LabelFile]:
    near = (p for p in file.parent.glob(f"{escape(file.stem)}*") if p != file and p.is_file())
    sources = (list_sources(p)[0] for p in near if p.suffix.lower() in intervals.SUFFIXES)
    tracks = filter(None, (read_label_file(source, options) for source in sources))
    return {track.source.name: track for track in tracks if track.stem == file.stem.lower()}


def _pair(entries: list[Entry], tracks: list[LabelFile], options: ReadOptions) -> None:
    """A label file is for the recording that it is named after, or else for those beside it."""
    if options.label_file:
        if (given := read_label_file(list_sources(Path(options.label_file))[0], options)) is None:
            raise DataError(
                f"{options.label_file} holds no intervals.",
                "It needs the columns start, end and label, or to be Audacity's label track.",
            )
        tracks = [given]
    named: dict[str, list[Entry]] = {}
    for entry in entries if tracks else ():
        for stem in {path.stem.lower() for path in (entry.path, *(s.path for s in entry.sources))}:
            named.setdefault(stem, []).append(entry)
    for track in tracks:
        folder = PurePosixPath() if options.label_file else track.source.path.parent

        def beside(some: list[Entry], folder: PurePosixPath = folder) -> list[Entry]:
            return [entry for entry in some if entry.sources[0].path.is_relative_to(folder)]

        own = named.get(track.stem, [])
        own = beside(own) or own or beside(entries) or entries
        if len(own) > 1 and not track.says_whose:
            raise DataError(
                f"{track.source.name} holds labels, but not which recording they are for.",
                "Name it after that one, as in walk_labels.csv, or give it a column `file`.",
            )
        for entry in own:
            found = track.about((entry.path, *(source.path for source in entry.sources)))
            entry.label_file = found if found.intervals else entry.label_file
