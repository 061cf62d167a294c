// Command apidoc prints the API's reference as Markdown, from a `buf build` image.
//
//	apidoc IMAGE
package main

import (
	"fmt"
	"log"
	"os"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protodesc"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/descriptorpb"
)

const header = `<!-- Generated from proto/lathe/v1 by "make generate". Do not edit. -->

# API reference

Package ` + "`lathe.v1`" + `. Fields have the names that JSON and YAML use. [API](api.md) explains how the calls fit together.
`

func main() {
	files, err := read(os.Args[1])
	if err != nil {
		log.Fatal(err)
	}
	fmt.Print(header)
	for _, file := range files {
		each(file.Services(), printService)
	}
	fmt.Print("\n## Messages\n")
	for _, file := range files {
		each(file.Messages(), printMessage)
	}
	fmt.Print("\n## Enums\n")
	for _, file := range files {
		each(file.Enums(), printEnum)
	}
}

// read returns the files of package lathe.v1 in a `buf build` image, sorted by path.
func read(path string) ([]protoreflect.FileDescriptor, error) {
	image, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	var set descriptorpb.FileDescriptorSet
	if err := proto.Unmarshal(image, &set); err != nil {
		return nil, err
	}
	all, err := protodesc.NewFiles(&set)
	if err != nil {
		return nil, err
	}
	var files []protoreflect.FileDescriptor
	all.RangeFilesByPackage("lathe.v1", func(file protoreflect.FileDescriptor) bool {
		files = append(files, file)
		return true
	})
	slices.SortFunc(files, func(a, b protoreflect.FileDescriptor) int { return strings.Compare(a.Path(), b.Path()) })
	return files, nil
}

type list[T any] interface {
	Len() int
	Get(int) T
}

func each[T any](items list[T], visit func(T)) {
	for i := range items.Len() {
		visit(items.Get(i))
	}
}

func comment(d protoreflect.Descriptor) string {
	text := d.ParentFile().SourceLocations().ByDescriptor(d).LeadingComments
	return strings.TrimSpace(strings.ReplaceAll(text, "\n ", "\n"))
}

// cell returns a descriptor's comment on one line, for a cell of a Markdown table.
func cell(d protoreflect.Descriptor) string {
	return strings.ReplaceAll(strings.Join(strings.Fields(comment(d)), " "), "|", `\|`)
}

func link(d protoreflect.Descriptor) string {
	if d.ParentFile().Package() != "lathe.v1" {
		return string(d.Name())
	}
	return fmt.Sprintf("[%s](#%s)", d.Name(), strings.ToLower(string(d.Name())))
}

func printService(service protoreflect.ServiceDescriptor) {
	fmt.Printf("\n## %s\n\n%s\n", service.Name(), comment(service))
	each(service.Methods(), func(method protoreflect.MethodDescriptor) {
		answer := link(method.Output())
		if method.IsStreamingServer() {
			answer = "a stream of " + answer
		}
		fmt.Printf(
			"\n### %s/%s\n\nTakes %s, and gives %s.\n\n%s\n",
			service.Name(),
			method.Name(),
			link(method.Input()),
			answer,
			comment(method),
		)
	})
}

func printMessage(message protoreflect.MessageDescriptor) {
	if message.IsMapEntry() {
		return
	}
	fmt.Printf("\n### %s\n\n%s\n", message.Name(), comment(message))
	if message.Fields().Len() > 0 {
		fmt.Print("\n| field | type | meaning |\n|---|---|---|\n")
	}
	each(message.Fields(), func(field protoreflect.FieldDescriptor) {
		meaning := cell(field)
		if choice := field.ContainingOneof(); choice != nil && !choice.IsSynthetic() {
			meaning += fmt.Sprintf(" One of `%s`.", choice.Name())
		}
		fmt.Printf("| `%s` | %s | %s |\n", field.JSONName(), typeOf(field), meaning)
	})
	each(message.Messages(), printMessage)
	each(message.Enums(), printEnum)
}

func typeOf(field protoreflect.FieldDescriptor) string {
	name := field.Kind().String()
	switch {
	case field.IsMap():
		return "map to " + typeOf(field.MapValue())
	case field.Message() != nil:
		name = link(field.Message())
	case field.Enum() != nil:
		name = link(field.Enum())
	}
	if field.IsList() {
		return "list of " + name
	}
	return name
}

func printEnum(enum protoreflect.EnumDescriptor) {
	fmt.Printf("\n### %s\n\n%s\n\n| value | meaning |\n|---|---|\n", enum.Name(), comment(enum))
	each(enum.Values(), func(value protoreflect.EnumValueDescriptor) { fmt.Printf("| `%s` | %s |\n", value.Name(), cell(value)) })
}
