// Package fieldname names the API's fields as they are in a user's file. A worker names a field by its path in the
// request, with the proto's names, as in spec.vsphere.memory_mib. A file usually has the JSON names, and may hold the
// field at another path.
package fieldname

import (
	"maps"
	"regexp"
	"strings"
	"sync"

	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"
	"google.golang.org/protobuf/types/descriptorpb"

	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
)

// Names says where a file has the fields of a request. The zero value only spells them with their JSON names.
type Names struct {
	// Paths maps a path in the request to the path in the file, which is empty for the file's top. An entry also covers
	// the fields below it, and the longest one applies.
	Paths map[string]string
	// Written has the words with an underscore that the user wrote, as keys or as values. Text leaves them as they are.
	Written map[string]bool
}

var (
	snakeWord = regexp.MustCompile(`\w*_\w*`)
	// step matches one step of a path: a name, a list's index or a map's key.
	step = regexp.MustCompile(`\.?[^.\[]+|\["(?:\\.|[^"\\])*"\]|\[[^\]]*\]`)
	// token matches a quotation, or else a word together with all that joins it to others, as in a file's path or a URL.
	token = regexp.MustCompile(`"(?:\\.|[^"\\])*"|'[^'\s]+'|(?:[-\w./=@]|:\w|\["(?:\\.|[^"\\])*"\]|\[\d+\])+`)
	group = regexp.MustCompile(`^machines\[\d+\]`)
)

// Words returns a value for Names.Written from the text that a user wrote.
func Words(texts ...[]byte) map[string]bool {
	words := map[string]bool{}
	for _, text := range texts {
		for _, word := range snakeWord.FindAll(text, -1) {
			if fields()[string(word)] != nil {
				words[string(word)] = true
			}
		}
	}
	return words
}

// Moved returns the names for another request, which has some of the same messages at other paths. moves maps each
// one's path in this request to its path in the other.
func (n Names) Moved(moves map[string]string) Names {
	moved := Names{Paths: map[string]string{}, Written: n.Written}
	maps.Copy(moved.Paths, n.Paths)
	for from, to := range moves {
		moved.Paths[to] = n.Path(from)
		// A message may still name a field by the path that it has in the request that builds it.
		moved.Paths[from] = n.Path(from)
		for path, written := range n.Paths {
			if rest, found := strings.CutPrefix(path, from+"."); found {
				moved.Paths[to+"."+rest] = written
			}
		}
	}
	return moved
}

// Path returns the name in the file of the field at a path in the request.
func (n Names) Path(path string) string {
	steps := step.FindAllString(path, -1)
	if strings.Join(steps, "") != path {
		return path
	}
	var prefix, named string
	isFreeForm := false
	for _, s := range steps {
		prefix += s
		name := strings.TrimPrefix(s, ".")
		if field := fields()[name]; field != nil && !isFreeForm {
			s = strings.TrimSuffix(s, name) + field.JSONName()
			isFreeForm = holdsAnyKeys(field)
		}
		named += s
		if moved, found := n.Paths[prefix]; found {
			named = moved
		}
	}
	return strings.TrimPrefix(named, ".")
}

// Text returns a message with each field in it named as Path does. It leaves quotations alone, since they are values.
func (n Names) Text(text string) string { return n.text(text, "") }

// text is like Text. It takes a path that starts with "spec" to be below parent, which is empty or ends in a dot.
func (n Names) text(text, parent string) string {
	return token.ReplaceAllStringFunc(text, func(word string) string {
		path := strings.TrimRight(word, ".")
		if n.Written[path] || !isPath(path) {
			return word
		}
		fullStop := word[len(path):]
		if strings.HasPrefix(path, "spec.") {
			path = parent + path
		}
		return n.Path(path) + fullStop
	})
}

// Finding returns a copy of a finding with its fields named as in the file.
func (n Names) Finding(finding *lathev1.Finding) *lathev1.Finding {
	field := finding.GetField()
	// A message about a group of machines names the group's other fields from its spec on.
	parent := group.FindString(field)
	if parent != "" {
		parent += "."
	}
	message := n.text(finding.GetMessage(), parent)
	// A site's settings are in the worker's config, and the file only names the site.
	_, namesSite := n.Paths["site"]
	if setting, found := strings.CutPrefix(field, "site."); found && namesSite {
		field = "site"
		message = Names{}.Path(setting) + ": " + message
	}
	return &lathev1.Finding{
		Severity: finding.GetSeverity(),
		Check:    finding.GetCheck(),
		Field:    n.Path(field),
		Message:  message,
		Advice:   n.text(finding.GetAdvice(), parent),
	}
}

// isPath reports whether a word of a message can only be a field. A plain word such as "template" may be just English.
func isPath(word string) bool {
	if !strings.ContainsAny(word, "_.[") || strings.HasPrefix(word, ".") || strings.HasPrefix(word, "[") {
		return false
	}
	steps := step.FindAllString(word, -1)
	// Kubernetes's messages have paths that start with "spec" too, such as spec.template.spec.volumes[0].
	if len(steps) > 1 && steps[0] == "spec" && !isInSpec(strings.TrimPrefix(steps[1], ".")) {
		return false
	}
	for _, s := range steps {
		if strings.HasPrefix(s, "[") {
			continue
		}
		field := fields()[strings.TrimPrefix(s, ".")]
		if field == nil {
			return false
		}
		if holdsAnyKeys(field) {
			break
		}
	}
	return true
}

// isInSpec reports whether a machine's or a cluster's spec has a field of that name.
func isInSpec(name string) bool {
	inMachine := (&lathev1.MachineSpec{}).ProtoReflect().Descriptor().Fields().ByName(protoreflect.Name(name))
	inCluster := (&lathev1.ClusterSpec{}).ProtoReflect().Descriptor().Fields().ByName(protoreflect.Name(name))
	return inMachine != nil || inCluster != nil
}

// holdsAnyKeys is true of a field whose keys the user chooses, and which are therefore never respelt.
func holdsAnyKeys(field protoreflect.FieldDescriptor) bool {
	return field.Message() != nil && field.Message().FullName() == "google.protobuf.Struct"
}

// fields returns the fields of Lathe's own messages by their proto names. Fields of one name share their JSON name.
var fields = sync.OnceValue(func() map[string]protoreflect.FieldDescriptor {
	all := map[string]protoreflect.FieldDescriptor{}
	var add func(protoreflect.MessageDescriptors)
	add = func(messages protoreflect.MessageDescriptors) {
		for i := range messages.Len() {
			message := messages.Get(i)
			for j := range message.Fields().Len() {
				field := message.Fields().Get(j)
				all[string(field.Name())] = field
			}
			add(message.Messages())
		}
	}
	for file := range protoregistry.GlobalFiles.RangeFiles {
		options, _ := file.Options().(*descriptorpb.FileOptions)
		if strings.HasPrefix(options.GetGoPackage(), "github.com/cluster-api-lathe/lathe/") {
			add(file.Messages())
		}
	}
	return all
})
