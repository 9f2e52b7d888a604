// The types of the server's responses. Only the type checker reads this file.

/**
 * @typedef {Record<string, string | undefined>} UrlState The view's state.
 * @typedef {[number, number]} Period A start and an end, in nanoseconds.
 * @typedef {string} Unit `nanoseconds`, `bytes`, or a plain count.
 *
 * @typedef {object} About
 * @property {Period} period
 * @property {{name: string, noun: string, isOfWaits: boolean, isOfHeap: boolean}[]} metrics
 *   The default comes first.
 * @property {string[]} views The views of `perftap report` that the page can show.
 * @property {boolean} hasWaits
 * @property {boolean} hasCalls
 * @property {boolean} hasTimes
 * @property {[time: number, milliseconds: number][]} [clock] If it is labelled with the time of day.
 * @property {string[]} [groupings] Those by which the timeline can stack its processes.
 * @property {string | null} [defaultGrouping]
 * @property {string[]} [filters] Those that an exported file was made with.
 *
 * @typedef {{title: string, method: string, warnings: string[], metric: string, unit: Unit,
 *   total: number}} Head
 * @typedef {string | number | boolean | null} Cell
 *
 * @typedef {object} Column
 * @property {string} key
 * @property {string} heading
 * @property {string} layout `plain`, `function`, `code`, `path` or `hidden`.
 * @property {string} kind What its cells are: `text`, `cost`, `percent` and so on.
 * @property {Cell[]} cells
 * @property {string[]} [short] Functions' names without their arguments.
 * @property {(UrlState | null)[]} [links] One without a `tab` is to a function: by default, the cell's.
 * @property {boolean} [linksRows] Whether the rest of each row has those links too.
 *
 * @typedef {{key: string, title: string | null, rows: number, columns: Column[]}} Table
 * @typedef {{compare: string, sentence: string, newTotal: number}} Scaling
 *   How a comparison treats a difference in load.
 * @typedef {{view?: string, metric?: string, compare?: string}} Offer
 *   The options of a report that the advice suggests.
 * @typedef {{head: Head, base: Head | null, scaling?: Scaling | null,
 *   advice: string[], offers: Offer[], tables: Table[]}} Report
 *
 * @typedef {object} TreeResponse Nodes, depth first; each list but `names` has an item for each.
 * @property {Head} head
 * @property {number[]} id
 * @property {number[]} depth
 * @property {number[]} total
 * @property {number[]} own
 * @property {number[]} pooled The cost of children that are too small to list.
 * @property {number[]} name An index into `names`.
 * @property {[short: string, whole: string, module: string | null, color: string][]} names
 * @property {Record<string, string>} legend The label of each colour.
 * @property {{base: number, verdict: string}[]} [changes]
 *   In a comparison, where `total` is that of both runs.
 *
 * @typedef {object} Timeline
 * @property {Period} period
 * @property {string} title
 * @property {string} unit
 * @property {[color: string, label: string, filter?: UrlState][]} kinds
 * @property {boolean} hasLegend
 * @property {number[][]} rates For each bucket, one of each kind.
 * @property {Table} marks
 * @property {{name: string, unit: string, points: [number, number][]}[]} counters
 *
 * @typedef {object} Lane A thread's has `spans` or `shares`, and a CPU's has `runs`.
 * @property {string} label
 * @property {[start: number, end: number, activity: string, kind: string | null,
 *   object: string | null][]} [spans]
 * @property {[activity: string, percentages: number[]][]} [shares]
 * @property {number | null} [averagedOver] The resolution of `shares`, if it is that of the index.
 * @property {[start: number, end: number, thread: number, busy: number][]} [runs]
 * @property {Period[]} [path]
 * @property {Period[]} [waits] Those for the object that is filtered on.
 *
 * @typedef {object} Lanes
 * @property {Period} period
 * @property {number[]} ids Every thread or CPU.
 * @property {number} first The index among them of the first row.
 * @property {Lane[]} rows
 * @property {Record<number, string>} names Of the threads in `runs`.
 *
 * @typedef {{short: string, whole: string, module: string | null, line: string | null,
 *   isOwn: boolean}} Frame
 *
 * @typedef {object} Moment
 * @property {number} thread
 * @property {string} label
 * @property {number} start
 * @property {number} end
 * @property {string} activity
 * @property {boolean} beganEarlier
 * @property {number | null} cpu
 * @property {{kind: string, object: string | null, stack: Frame[]} | null} wait
 * @property {{label: string, thread: number | null, stack: Frame[]} | null} waker
 *
 * @typedef {object} Session One that has never answered has only the first two.
 * @property {string} session Its name.
 * @property {boolean} is_silent Whether it has stopped answering.
 * @property {string} [id]
 * @property {string | null} [file] Its recording, if that is in the folder.
 * @property {string} [output]
 * @property {number} [bytes]
 * @property {number} [samples]
 * @property {number} [elapsed_ns]
 * @property {string} [unit] What `samples` counts.
 * @property {boolean} [paused]
 * @property {{pid: number, name: string, paused: boolean}[]} [processes]
 *
 * @typedef {Record<string, any>} Settings The keys of a `--config` file.
 *
 * @typedef {object} Folder
 * @property {string} path
 * @property {{name: string, bytes: number, modified: number}[]} recordings
 * @property {{name: string, settings: Settings}[]} settings
 *
 * @typedef {object} Choices
 * @property {string[]} modes
 * @property {{name: string, kind: string, description: string,
 *   default_interval: number, why_not: string | null}[]} events
 *
 * @typedef {{pid: number, name: string, user: string, cpu_percent: number, command: string,
 *   container: string | null, unit: string | null, may_attach: boolean}} Process
 *
 * @typedef {object} View What a tab shows.
 * @property {HTMLElement} element
 * @property {Head} [head]
 * @property {(text: string) => void} [search]
 * @property {() => Promise<void>} [follow]
 *   Called when the time in view or the picked moment has changed.
 */

export {};
