package protofile_test

import (
	"fmt"
	"io/fs"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/structpb"

	"github.com/cluster-api-lathe/lathe/internal/protofile"
	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
)

func decodes(t *testing.T, text string, into proto.Message, wantJSON string) {
	t.Helper()
	_, err := protofile.Decode("f", []byte(text), into)
	require.NoError(t, err)
	assert.JSONEq(t, wantJSON, protojson.Format(into))
}

func TestFilesAsPeopleSaveThem(t *testing.T) {
	t.Parallel()
	const plain = "ref: {name: a}\nspec:\n  vsphere:\n    memoryMiB: 10\nbootstrap:\n  text: |\n    #é\n"
	const want = `{"ref":{"name":"a"},"spec":{"vsphere":{"memoryMiB":10}},"bootstrap":{"text":"#é\n"}}`
	utf16 := func(order unicode.Endianness, text string) string {
		encoded, err := unicode.UTF16(order, unicode.UseBOM).NewEncoder().String(text)
		require.NoError(t, err)
		return encoded
	}
	for name, text := range map[string]string{
		"plain":          plain,
		"BOM":            "\uFEFF" + plain,
		"UTF-16LE":       utf16(unicode.LittleEndian, plain),
		"UTF-16BE JSON":  utf16(unicode.BigEndian, want),
		"CRLF":           strings.ReplaceAll(plain, "\n", "\r\n"),
		"markers":        "# note\n---\n---\n" + plain + "---\n# end\n",
		"proto names":    strings.Replace(plain, "memoryMiB", "memory_mib", 1),
		"leading zero":   strings.Replace(plain, "10", "010", 1),
		"hexadecimal":    strings.Replace(plain, "10", "0xA", 1),
		"quoted number":  strings.Replace(plain, "10", `"10"`, 1),
		"null":           plain + "handle:\ninlineSite: null\n",
		"JSON with tabs": "\t" + strings.ReplaceAll(want, ",", ",\r\n\t"),
		"JSON null":      strings.Replace(want, `"text"`, `"data":null,"text"`, 1),
	} {
		t.Run(name, func(t *testing.T) { decodes(t, text, &lathev1.CreateMachineRequest{Handle: "old"}, want) })
	}
}

func TestTextStaysText(t *testing.T) {
	t.Parallel()
	for _, text := range []string{"0123", "1.10", "yes", "TRUE", "1e3", "0x1F", "2001-01-01", "12:30", "a#b", ".inf"} {
		decodes(t, "password: "+text, &lathev1.VSphereSite{}, fmt.Sprintf(`{"password":%q}`, text))
	}
	const escapes = `{"password":"\ud83d\ude00\/` + "\u0085\x7f" + `"}`
	decodes(t, escapes, &lathev1.VSphereSite{}, escapes)
}

func TestTypes(t *testing.T) {
	t.Parallel()
	decodes(t, "call: CALL_GET\nafter: 2m", &lathev1.NextCall{}, `{"call":"CALL_GET","after":"120s"}`)
	decodes(t, "notAfter: 2030-01-01 12:00:00+02:00", &lathev1.DeleteMachineRequest{}, `{"notAfter":"2030-01-01T10:00:00Z"}`)
	decodes(t, "data: |\n  aGVs\n  bG8=\n", &lathev1.BootstrapData{}, `{"data":"aGVsbG8="}`)
	decodes(t, "extraConfig: {a.b: TRUE, 1: 02}\nnestedVirtualization: no", &lathev1.VSphereMachine{},
		`{"extraConfig":{"a.b":"TRUE","1":"02"},"nestedVirtualization":false}`)
	decodes(t, "a: [1, 0.5, true, yes, '2', ~, {b: 2001-01-01}]", &structpb.Struct{},
		`{"a":[1,0.5,true,"yes","2",null,{"b":"2001-01-01"}]}`)
	_, err := protofile.Decode("f", []byte("mode: 0644\nid: 9007199254740993"), &structpb.Struct{})
	assert.Regexp(t, "f:1: .*octal.*\nf:2: .*exactly", err)
}

func TestOwnKeysBeatMergedOnesInEitherSpelling(t *testing.T) {
	t.Parallel()
	decodes(t, "interfaces:\n- &a {network: n, deviceName: x}\n- {<<: [*a, {network: m, mtu: 900}], device_name: y}",
		&lathev1.VSphereMachine{},
		`{"interfaces":[{"network":"n","deviceName":"x"},{"network":"n","deviceName":"y","mtu":900}]}`)
}

func TestRefusals(t *testing.T) {
	t.Parallel()
	bomb := "a0: &a0 [x, x]\n"
	for i := range 30 {
		bomb += fmt.Sprintf("a%d: &a%[1]d [*a%d, *a%[2]d]\n", i+1, i)
	}
	for _, c := range []struct{ text, want string }{
		{"# nothing\n---\n", "f: the file is empty"},
		{"handle: a\n---\nhandle: b", "f:3: a second document"},
		{"- a", "f:1: needs keys with values, not a list"},
		{"ref:\n  nmae: a", `f:2: ref: unknown key "nmae"; did you mean "name"?`},
		{"{\n\"spec\": {\"vsphere\": {\n\"memory\": 1}}}", `f:3: spec.vsphere: unknown key "memory"; did you mean "memoryMiB"?`},
		{"ref: {colour: a}", "the keys here are: site, name,"},
		{"inlineSite: {}\ninline_site: {}", `f:2: duplicate key "inline_site", first set on line 1`},
		{"bootstrap:\n  text: a\n  data: YQ==", `f:3: bootstrap: "text" and "data" cannot both be set`},
		{"bootstrap:\n  text: #cloud-config", "f:2: bootstrap.text: has no value"},
		{"spec: {vsphere: {cpus: 1.5}}", "spec.vsphere.cpus: needs a whole number"},
		{"spec: {vsphere: {cpus: 4294967297}}", "does not fit in 32 bits"},
		{"spec: {vsphere: {tags: [a, ~]}}", "tags[1]: needs a single value, but is empty"},
		{"notAfter: 2030-01-01", "needs a time with its zone"},
		{"ref:\n  name: a\n  site: b\n owner: c\nhandle: d\n", "f:4: not valid YAML"},
		{"ref:\n\tname: a", "f:2: not valid YAML"},
		{"handle: a\nref: {name: \xe9}", "f:2: the file is not UTF-8"},
		{"ref: &a {<<: *a}", "levels deep"},
		{bomb, "aliases included"},
		{strings.Repeat(" ", protofile.MaxSize+1), "larger than 4 MiB"},
		{"handle: []\nref: 1", "f:1: handle: needs a single value, not a list; if it is text, put it in quotes\nf:2: ref:"},
	} {
		into := &lathev1.CreateMachineRequest{Handle: "kept"}
		_, err := protofile.Decode("f", []byte(c.text), into)
		assert.ErrorContains(t, err, c.want)
		assert.Equal(t, "kept", into.GetHandle())
	}
}

func TestMistypedSecretsAreRefusedAndNotShown(t *testing.T) {
	t.Parallel()
	for _, line := range []string{
		"password: *hunter2", "password: &hunter2", "password: !hunter2", "password: !!hunter2", "password: #hunter2",
		"password: @hunter2", "password: {hunter2}", "password: [hunter2", "password: 'hunter2", "password: a: hunter2",
		"password:hunter2", "{password:hunter2}", "{password=hunter2}", "{password hunter2}", "{password: a,hunter2}",
		"{password: a,hunter2,hunter2}", "pasword: hunter2", "insecure: hunter2", `password: "\hunter2"`,
	} {
		_, err := protofile.Decode("f", []byte("# site\n"+line+"\n"), &lathev1.VSphereSite{})
		require.ErrorContains(t, err, "f:2: ", line)
		assert.NotContains(t, err.Error(), "unter2", line)
	}
}

func TestViolationsAndErrorsHaveLines(t *testing.T) {
	t.Parallel()
	doc, err := protofile.Decode("f", []byte(`ref: {name: a}
spec:
  vsphere:
    template: t
    interfaces:
      - network: a
      - mtu: 900
    extraConfig:
      a.b: c
inlineSite: {}
`), &lathev1.CreateMachineRequest{})
	require.NoError(t, err)
	assert.EqualError(t, doc.Validate(),
		"f:7: spec.vsphere.interfaces[1].network: value is required\nf:10: inlineSite: needs one of: vsphere, kubevirt, oci")
	for path, line := range map[string]int{
		`spec.vsphere.extra_config["a.b"]`: 9, `spec.vsphere.extra_config["a.b.c"]`: 8, "spec.role": 2, "handle": 1,
	} {
		written := strings.Replace(path, "extra_config", "extraConfig", 1)
		assert.EqualError(t, doc.Errorf(path, "took %v", time.Second), fmt.Sprintf("f:%d: %s: took 1s", line, written))
	}
	assert.ErrorIs(t, doc.Errorf("ref", "%w", fs.ErrNotExist), fs.ErrNotExist)
}

func FuzzDecode(f *testing.F) {
	f.Add("ref: &a {name: a}\nspec: {vsphere: {<<: *a, tags: [x], extraConfig: {a: b}}}\nnotAfter: 1")
	f.Add(`{"ref":{"name":null},"spec":{"staticAddresses":[{"interface":1}]}}`)
	f.Fuzz(func(t *testing.T, text string) {
		first := &lathev1.CreateMachineRequest{}
		if _, err := protofile.Decode("f", []byte(text), first); err != nil {
			return
		}
		written, err := protojson.Marshal(first)
		require.NoError(t, err)
		decodes(t, string(written), &lathev1.CreateMachineRequest{}, string(written))
	})
}
