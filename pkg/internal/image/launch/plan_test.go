package launch_test

import (
	"bytes"
	"os/exec"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/yurtadm/yurtadm/pkg/internal/image"
	"github.com/yurtadm/yurtadm/pkg/internal/image/imagetest"
	"github.com/yurtadm/yurtadm/pkg/internal/image/launch"
	"github.com/yurtadm/yurtadm/pkg/internal/image/manifest"
	"github.com/yurtadm/yurtadm/pkg/internal/image/source"
)

func object(kind, name, annotations string) string {
	return "apiVersion: v1\nkind: " + kind + "\nmetadata:\n  name: " + name + "\n  annotations: {" + annotations + "}\n"
}

func build(t *testing.T, inputs imagetest.Files, lines string) *source.ClusterImage {
	inputs["Kubefile"], inputs["program"] = "FROM scratch\nKUBERNETES v1.36.8\nCONTAINER example.com/shop:1 program\n"+lines, ""
	return imagetest.Build(t, inputs.Options(t))
}

func plan(t *testing.T, c *source.ClusterImage, overrides launch.Overrides) *launch.Plan {
	planned, err := launch.New(t.Context(), c.Image, c.Blobs, "amd64", overrides)
	require.NoError(t, err)
	return planned
}

func objectNames(t *testing.T, step launch.Step) string {
	objects, err := manifest.Parse("step", []byte(step.Manifest))
	require.NoError(t, err)
	var all []string
	for _, object := range objects {
		all = append(all, object.GetName())
	}
	return strings.Join(all, " ")
}

func TestApplicationsLaunchInOrderAndOverridesChooseOthers(t *testing.T) {
	built := build(t, imagetest.Files{"z.yaml": object("Namespace", "z", ""), "dir/b.yml": object("Service", "b", ""), "dir/a.yaml": object("Service", "a", "")},
		"APP one local://z.yaml local://dir\nCNI two local://z.yaml\nLAUNCH two one")
	steps := plan(t, built, launch.Overrides{}).Steps
	require.Equal(t, []string{"z", "z a b"}, []string{objectNames(t, steps[0]), objectNames(t, steps[1])})
	require.Equal(t, []bool{true, false}, []bool{steps[0].IsPodNetwork, steps[1].IsPodNetwork})
	require.Equal(t, steps[1:], plan(t, built, launch.Overrides{Launch: []string{"one"}}).Steps)
	require.Empty(t, plan(t, built, launch.Overrides{Launch: []string{""}}).Steps)

	for want, overrides := range map[string]launch.Overrides{
		`no application "three": it has ["one" "two"]`: {Launch: []string{"three"}},
		`no application "four"`:                        {AppEnv: map[string]map[string]string{"four": nil}},
		"changing ../two/z.yaml: the path is outside":  {Files: []launch.FileOverride{{Application: "one", Path: "../two/z.yaml"}}},
	} {
		_, err := launch.New(t.Context(), built.Image, built.Blobs, "amd64", overrides)
		require.ErrorContains(t, err, want)
	}
}

// run runs a plan's scripts as the installer does, with the workspace moved to a temporary directory.
func run(t *testing.T, planned *launch.Plan) (string, error) {
	workspace := imagetest.Files{}
	for _, file := range planned.Files {
		var content bytes.Buffer
		require.NoError(t, file.Unpack(t.Context(), &content, planned.Blobs))
		workspace[strings.TrimPrefix(file.Path, image.WorkDir)] = content.String()
	}
	dir := workspace.Write(t)
	var out bytes.Buffer
	for _, step := range planned.Steps {
		cmd := exec.CommandContext(t.Context(), "bash")
		cmd.Stdin, cmd.Stdout = strings.NewReader(strings.ReplaceAll(step.Script, image.WorkDir, dir)), &out
		if err := cmd.Run(); err != nil {
			return out.String(), err
		}
	}
	return out.String(), nil
}

func TestScriptsRunInTheirDirectoryAndGetValuesVerbatim(t *testing.T) {
	built := build(t, imagetest.Files{"s/1 it's.sh": `cat; echo "$A|$B|$C"`, "s/2.sh": "bash helper.sh", "helper.sh": "echo helper", "note.tmpl": "{{ .B | b64enc }}{{ .UNSET }}"},
		"ENV A=image B=image C=image\nAPP one local://s local://helper.sh\nAPPENV one B=app C=app\nAPP two local://note.tmpl\nAPPCMDS two [\"cat\", \"note\"]\nLAUNCH one two")
	const tricky = "'$(echo no)' \"ü\"\n`x`"
	out, err := run(t, plan(t, built, launch.Overrides{AppEnv: map[string]map[string]string{"one": {"C": tricky}}}))
	require.NoError(t, err)
	require.Equal(t, "image|app|"+tricky+"\nhelper\naW1hZ2U=", out)
}

func TestUTF16TemplateIsConvertedAndUTF8TemplateKeepsItsBytes(t *testing.T) {
	built := build(t, imagetest.Files{"a.tmpl": "\xff\xfe{\x00{\x00.\x00B\x00}\x00}\x00", "b.tmpl": "\ufeff{{.B}}"},
		"ENV B=x\nAPP one local://a.tmpl local://b.tmpl\nAPPCMDS one [\"cat\", \"a\", \"b\"]\nLAUNCH one")
	out, err := run(t, plan(t, built, launch.Overrides{}))
	require.NoError(t, err)
	require.Equal(t, "x\ufeffx", out)
}

func TestCommandsRunInTheWorkspaceUntilOneFails(t *testing.T) {
	built := build(t, imagetest.Files{"a": "a"}, "COPY a data/\nCMD cd data && cat a\nCMD [\"echo\", \"$b c\"]\nCMDS [\"cat data/a\", \"exit 4\", \"echo never\"]")
	out, err := run(t, plan(t, built, launch.Overrides{}))
	require.EqualError(t, err, "exit status 4")
	require.Equal(t, "a$b c\na", out)
}

func TestNonShellVariableReachesCommandsAndTemplates(t *testing.T) {
	// The temporary variables YURTADM_VALUE_N carry such values through the shell. The script must not see them.
	built := build(t, imagetest.Files{"s.sh": "printenv my.var-1 empty.value A; env | grep -c YURTADM_VALUE || true", "note.tmpl": `{{ index . "my.var-1" }}`},
		"ENV A=plain\nAPP one local://s.sh\nAPP two local://note.tmpl\nAPPCMDS two cat note\nLAUNCH one two")
	const tricky = "hunter2 '${A}' \\n \"ü\"\n#`x`"
	planned := plan(t, built, launch.Overrides{Env: map[string]string{"my.var-1": tricky, "empty.value": "", `-it's\#`: "odd"}})
	out, err := run(t, planned)
	require.NoError(t, err)
	require.Equal(t, tricky+"\n\nplain\n0\n"+tricky, out)
	require.NotRegexp(t, "exec env .*hunter2", planned.Steps[0].Script, "a value must not be a process's argument")
}

func TestNonShellVariableDoesNotChangeInputsDigest(t *testing.T) {
	built := build(t, imagetest.Files{}, "CMD exit 4")
	with := plan(t, built, launch.Overrides{Env: map[string]string{"my.var-1": "x"}})
	require.Equal(t, plan(t, built, launch.Overrides{}).Steps[0].InputsDigest, with.Steps[0].InputsDigest)
	_, err := run(t, with)
	require.EqualError(t, err, "exit status 4")
}
