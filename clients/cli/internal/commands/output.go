package commands

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

	"go.yaml.in/yaml/v3"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"

	"github.com/cluster-api-lathe/lathe/internal/safetext"
	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
)

var formats = []string{"table", "json", "yaml"}

// show prints the rows as a table, or the responses as JSON or YAML, as --output says.
func show[M proto.Message](a *app, rows [][]string, responses ...M) error {
	if a.output == "table" {
		return a.printTable(rows)
	}
	for _, response := range responses {
		if err := a.printMessage(response); err != nil {
			return err
		}
	}
	return nil
}

func (a *app) printTable(rows [][]string) error {
	var table bytes.Buffer
	columns := tabwriter.NewWriter(&table, 0, 0, 3, ' ', 0)
	for _, row := range rows {
		cells := make([]string, len(row))
		for i, cell := range row {
			cells[i] = cmp.Or(sanitize(cell), "-")
		}
		_, _ = fmt.Fprintln(columns, strings.Join(cells, "\t")) // Writing to a buffer cannot fail.
	}
	_ = columns.Flush()
	_, err := table.WriteTo(a.stdout)
	return err
}

func (a *app) printMessage(message proto.Message) error {
	compact, err := protojson.Marshal(message)
	if err != nil {
		return err
	}
	return a.printJSON(compact)
}

// showValue is like show, for a value that is not a protobuf message.
func showValue[T any](a *app, rows [][]string, value T) error {
	if a.output == "table" {
		return a.printTable(rows)
	}
	compact, err := json.Marshal(value)
	if err != nil {
		return err
	}
	return a.printJSON(compact)
}

// printJSON prints compact JSON as indented JSON or as YAML, as --output says.
func (a *app) printJSON(compact []byte) error {
	var text bytes.Buffer
	if a.output == "json" {
		if err := json.Indent(&text, compact, "", "  "); err != nil {
			return err
		}
		text.WriteString("\n")
	} else if err := jsonToYAML(&text, compact); err != nil {
		return err
	}
	_, err := text.WriteTo(a.stdout)
	return err
}

// jsonToYAML writes JSON as a YAML document. It works on yaml.Node, which keeps the order of the keys.
func jsonToYAML(out *bytes.Buffer, compact []byte) error {
	var document yaml.Node
	// JSON allows some control characters in a string that YAML allows only as escapes.
	if err := yaml.Unmarshal([]byte(safetext.Escape(string(compact))), &document); err != nil {
		return err
	}
	var restyle func(*yaml.Node) error
	restyle = func(node *yaml.Node) error {
		node.Style = 0
		if node.Tag == "!!str" && sanitize(node.Value) != node.Value {
			// Only in double quotes does an escape keep the value.
			node.Style = yaml.DoubleQuotedStyle
			return nil
		}
		if node.Tag == "!!str" {
			// This quotes what other readers would take for a boolean, such as "on".
			return node.Encode(node.Value)
		}
		for _, child := range node.Content {
			if err := restyle(child); err != nil {
				return err
			}
		}
		return nil
	}
	if err := restyle(&document); err != nil {
		return err
	}
	out.WriteString("---\n")
	encoder := yaml.NewEncoder(out)
	encoder.SetIndent(2)
	return encoder.Encode(&document)
}

// sanitize replaces control characters with spaces, so that text from a platform or a guest cannot add a row or a column.
func sanitize(text string) string { return safetext.Line(text) }

var machineHeader = []string{"NAME", "STATE", "REASON", "BOOTSTRAP", "ADDRESS", "AGE", "MESSAGE"}

func machineRows(machines ...*lathev1.Machine) [][]string {
	rows := [][]string{machineHeader}
	for _, m := range machines {
		rows = append(rows, []string{
			m.GetRef().GetName(), stateOf(m), m.GetReason(),
			strings.TrimPrefix(m.GetBootstrap().GetState().String(), "BOOTSTRAP_STATE_"), addressOf(m), ageOf(m), messageOf(m),
		})
	}
	return rows
}

func stateOf(m *lathev1.Machine) string {
	return strings.TrimPrefix(m.GetState().String(), "MACHINE_STATE_")
}

func healthOf(health *lathev1.SiteHealth) string {
	return strings.TrimPrefix(health.GetState().String(), "HEALTH_STATE_")
}

// messageOf returns a machine's message, or its bootstrap's message if the machine runs and bootstrap has not succeeded.
func messageOf(m *lathev1.Machine) string {
	message := m.GetMessage()
	if m.GetState() == running && m.GetBootstrap().GetState() != succeeded {
		message = m.GetBootstrap().GetMessage()
	}
	if duplicates := m.GetDuplicates(); len(duplicates) > 0 {
		message += "; duplicates: " + strings.Join(duplicates, ", ")
	}
	if copies := m.GetCopies(); len(copies) > 0 {
		message += "; " + describeCopies(copies)
	}
	return message
}

func describeCopies(ids []string) string {
	if len(ids) == 0 {
		return ""
	}
	return "copies, which Lathe leaves alone: " + strings.Join(ids, ", ")
}

// addressOf returns a machine's first IP address, or "".
func addressOf(m *lathev1.Machine) string {
	for _, address := range m.GetAddresses() {
		switch address.GetType() {
		case lathev1.AddressType_ADDRESS_TYPE_INTERNAL_IP, lathev1.AddressType_ADDRESS_TYPE_EXTERNAL_IP:
			return address.GetAddress()
		}
	}
	return ""
}

func ageOf(m *lathev1.Machine) string {
	if m.GetCreatedAt() == nil {
		return ""
	}
	return formatAge(time.Since(m.GetCreatedAt().AsTime()))
}

func formatAge(d time.Duration) string {
	switch {
	case d < 2*time.Minute:
		return fmt.Sprintf("%ds", max(0, int(d.Seconds())))
	case d < 2*time.Hour:
		return fmt.Sprintf("%dm", int(d.Minutes()))
	case d < 48*time.Hour:
		return fmt.Sprintf("%dh", int(d.Hours()))
	default:
		return fmt.Sprintf("%dd", int(d.Hours()/24))
	}
}

// notef prints one line for a person on standard error, which keeps standard output fit for programs.
func (a *app) notef(format string, args ...any) {
	_, _ = fmt.Fprintln(a.stderr, "lathe: "+sanitize(fmt.Sprintf(format, args...)))
}

// noteCommand prints a command to copy, below a note.
func (a *app) noteCommand(words []string) {
	_, _ = fmt.Fprintln(a.stderr, "  "+sanitize(shellLine(words)))
}

// plainWord matches a word that no shell acts on.
var plainWord = regexp.MustCompile(`^[-./a-zA-Z0-9][-.,/:=_a-zA-Z0-9]*$`)

// shellLine joins the words of a command, and quotes those that need it.
func shellLine(words []string) string {
	quoted := slices.Clone(words)
	for i, word := range words {
		if !plainWord.MatchString(word) {
			quoted[i] = shellQuote(word)
		}
	}
	return strings.Join(quoted, " ")
}

// joinNonEmpty joins the parts that are not empty.
func joinNonEmpty(separator string, parts ...string) string {
	return strings.Join(slices.DeleteFunc(parts, func(part string) bool { return part == "" }), separator)
}
