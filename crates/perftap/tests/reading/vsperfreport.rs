//! The Visual Studio syntax, file names and headers.

use crate::Folder;
use crate::recording::shop;

fn lines(folder: &Folder, name: &str) -> Vec<String> {
    folder.read(name).lines().map(Into::into).collect()
}

#[test]
fn summaries_have_the_original_names_and_headers() {
    let folder = Folder::new();
    folder.write("svc.vsp", shop());
    let path = folder.path("svc.vsp");
    let written =
        folder.run(&format!("vsperfreport -SUMMARY:all {} /packsymbols /nologo", path.display()));
    assert_eq!(written.lines().count(), 12);

    let functions = lines(&folder, "svc_FunctionSummary.csv");
    assert_eq!(
        functions[0],
        "Function Name,Inclusive Samples,Exclusive Samples,Inclusive Samples %,Exclusive Samples \
         %,Source File,Function Line Number,Function Address,Module Name,Module Path,Process \
         Name,Process ID,"
    );
    assert_eq!(
        functions[3],
        r#""parse",500,100,55.56,11.11,"parse.c",20,0x00003000,"app","/opt/app","server",10,"#
    );
    assert_eq!(
        lines(&folder, "svc_CallTreeSummary.csv")[..2],
        [
            "Level,Function Name,Inclusive Samples,Exclusive Samples,Inclusive Samples %,Exclusive \
             Samples %,Module Name,",
            r#"0,"server",800,0,88.89,0.00,"","#,
        ]
    );
    let source_lines = lines(&folder, "svc_LineSummary.csv");
    assert_eq!(
        source_lines[0],
        "Function Name,Exclusive Samples,Exclusive Samples %,Source Line Begin,Source Character \
         Begin,Source Line End,Source Character End,Function Address,Function Line Number,Source \
         File,Module Name,Module Path,Process Name,Process ID,Line Name,"
    );
    assert!(source_lines[1].starts_with(r#""scan",400,44.44,35,0,35,0,"#));
    let calls = lines(&folder, "svc_CallerCalleeSummary.csv");
    let group = calls.iter().filter(|line| line.contains(r#","parse","server","#));
    let group: Vec<_> =
        group.map(|line| line.split(',').take(4).collect::<Vec<_>>().join(",")).collect();
    assert_eq!(
        group,
        [r#""Root","parse",500,100"#, r#""Caller","main",500,100"#, r#""Callee","scan",400,400"#]
    );
    assert_eq!(lines(&folder, "svc_CounterSummary.csv")[2], r#"0,"AutoMark",250.000,4096,"#);
    assert_eq!(
        lines(&folder, "svc_ProcessThreadSummary.csv")[3],
        r#"2,11,"worker",0.000,1000.000,"Thread","#
    );
}

#[test]
fn filters_outputs_and_xml() {
    let folder = Folder::with(shop());
    folder.run(
        "vsperfreport run.perftap /summary:Function /msfilter:500,100 /thread:11,10 /output:out/",
    );
    assert!(
        lines(&folder, "out/run_FunctionSummary.csv")[1].starts_with(r#""sort",100,100,100.00,"#)
    );
    folder.run(
        "vsperfreport run.perftap /summary:calltree /process:20 /justmycode /xml /output:out/mine",
    );
    let xml = folder.read("out/mine_CallTreeSummary.xml");
    assert_eq!(xml.matches("<CallTree ").count(), 2);
    assert!(xml.contains(r#"<CallTree Level="1" FunctionName="main" InclSamples="100" ExclSamples="100" InclSamplesPercent="100.00""#));
    let marks = folder.run("vsperfreport run.perftap /printmarks /starttime:100 /endtime:600");
    assert_eq!(
        marks.lines().skip(1).collect::<Vec<_>>(),
        [
            r#"0,"Start of Program",100.000,"#,
            r#"7,"warm",400.000,"#,
            r#"0,"End of Program",600.000,"#
        ]
    );
}

#[test]
fn diff_lists_changes_above_the_threshold() {
    let folder = Folder::with(shop());
    let mut new = crate::recording::Recording::new();
    let thread = new.app();
    new.run(thread, 0..450, "scan");
    new.run(thread, 450..900, "sort");
    folder.write("new.vsp", new.end(900));
    folder.run("vsperfreport /diff run.perftap new.vsp /diffthreshold:15");
    assert_eq!(lines(&folder, "run_Diff.csv")[1..], [r#""sort",22.22,27.78,50.00,"app","",0,"#]);
    folder.run("vsperfreport /diff run.perftap new.vsp /difftable:module /diffcolumn:exclsamples");
    assert!(folder.read("run_Diff.csv").contains(r#""[kernel]",-100,100,0,"#));
    assert!(folder.run("vsperfreport /querydifftables a b").contains("Line: ExclSamplesPercent"));
}

#[test]
fn mistakes_name_the_remedy() {
    let folder = Folder::with(shop());
    for (words, message) in [
        ("/sumary:all", "did you mean /summary?"),
        ("/summary:functions", "did you mean Function?"),
        ("/summary:Life", "no data for /summary:Life"),
        ("/summary:all /starttime:soon", "/starttime takes a number"),
        ("/summary:all /filterfile:a.vspf", "use /starttime"),
        ("/diff", "two recordings"),
        ("", "say what to report"),
    ] {
        let error = folder.fail(&format!("vsperfreport run.perftap {words}"));
        assert!(error.contains(message), "{words}: {error}");
    }
    assert_eq!(std::fs::read_dir(folder.path("")).unwrap().count(), 1, "nothing was written");
}
