//go:build linux

package lab

import (
	"archive/tar"
	"archive/zip"
	"bytes"
	"compress/gzip"
	"crypto/sha512"
	"encoding/base64"
	"fmt"
	"net/http"
	"time"
)

// File serves content at a pattern of the Mux, with ranges and a validator, as a registry's storage does.
func (w *Web) File(pattern, contentType string, content []byte) {
	w.Mux.HandleFunc(pattern, func(rw http.ResponseWriter, r *http.Request) {
		rw.Header().Set("Content-Type", contentType)
		rw.Header().Set("ETag", `"1"`)
		http.ServeContent(rw, r, "", time.Time{}, bytes.NewReader(content))
	})
}

// NPMPackage publishes version 1.0.0 of a package at registry.npmjs.org. script is its index.js.
func (w *Web) NPMPackage(name, script string) {
	manifest := fmt.Sprintf(`"name":%q,"version":"1.0.0"`, name)
	archive := TarGz(w.host.t, map[string]string{"package/package.json": "{" + manifest + "}", "package/index.js": script})
	sum := sha512.Sum512(archive)
	w.File("GET registry.npmjs.org/"+name+"/-/1.0.0.tgz", "application/octet-stream", archive)
	w.File("GET registry.npmjs.org/"+name, "application/json", fmt.Appendf(nil,
		`{"name":%q,"dist-tags":{"latest":"1.0.0"},"time":{"1.0.0":"2020-01-01T00:00:00Z"},"versions":{"1.0.0":{%s,
		"dist":{"tarball":"https://registry.npmjs.org/%[1]s/-/1.0.0.tgz","integrity":"sha512-%[3]s"}}}}`, name, manifest, base64.StdEncoding.EncodeToString(sum[:])))
}

// TarGz returns an archive of the files.
func TarGz(t T, files map[string]string) []byte {
	var out bytes.Buffer
	z := gzip.NewWriter(&out)
	archive := tar.NewWriter(z)
	for name, content := range files {
		check(t, archive.WriteHeader(&tar.Header{Name: name, Mode: 0o644, Size: int64(len(content))}))
		fmt.Fprint(archive, content)
	}
	check(t, archive.Close())
	check(t, z.Close())
	return out.Bytes()
}

// Zip returns an archive of the files.
func Zip(t T, files map[string]string) []byte {
	var out bytes.Buffer
	archive := zip.NewWriter(&out)
	for name, content := range files {
		w, err := archive.Create(name)
		check(t, err)
		fmt.Fprint(w, content)
	}
	check(t, archive.Close())
	return out.Bytes()
}
