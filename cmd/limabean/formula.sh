#!/bin/sh
# Prints the Homebrew formula for version $1, whose archives will be published in
# the folder at the URL $2. It reads their SHA256SUMS from its input.
set -eu
version=$1 url=${2%/} sums=$(cat)

# archive prints the block for system $1 and processor $2, which Homebrew calls $3, if it was built.
archive() {
	echo "$sums" | while read -r sum file; do
		if [ "$file" = "limabean-$version-$1-$2.tar.gz" ]; then
			printf '    on_%s do\n      url "%s"\n      sha256 "%s"\n    end\n' "$3" "$url/$file" "$sum"
		fi
	done
}

# system prints the block for system $1, which Homebrew calls $2.
system() {
	blocks=$(archive "$1" arm64 arm && archive "$1" amd64 intel)
	[ -z "$blocks" ] || printf '\n  on_%s do\n%s\n  end\n' "$2" "$blocks"
}

cat <<FORMULA
class Limabean < Formula
  desc "Lima VMs that reach only the domains you allow"
  homepage "https://github.com/limabean/limabean"
  version "${version#v}"

  depends_on "lima"
$(system darwin macos && system linux linux)

  def install
    bin.install "bin/limabean", "bin/limabean-gateway"
    libexec.install "libexec/limabean"
    bash_completion.install "completions/limabean.bash" => "limabean"
    zsh_completion.install "completions/limabean.zsh" => "_limabean"
    fish_completion.install "completions/limabean.fish"
    doc.install "README.md", "docs"
  end

  test do
    assert_match version.to_s, shell_output("#{bin}/limabean --version")
  end
end
FORMULA
