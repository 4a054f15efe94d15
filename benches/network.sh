#!/bin/bash
# Compares curl in the cage with curl outside it, against a TLS server on loopback.
# MEGABYTES, REQUESTS and ROUNDS set the size. Each figure is a median, timed by curl itself.
set -euo pipefail
blindado=$(realpath "${BLINDADO:-target/release/blindado}")
megabytes=${MEGABYTES:-1000} requests=${REQUESTS:-5000} rounds=${ROUNDS:-7}
scratch=$(mktemp -d)
trap 'kill "${server:-}" 2>/dev/null; rm -rf "$scratch"' EXIT
mkdir -p "$scratch/home/project"
cd "$scratch/home/project"

openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=bench.test \
    -addext subjectAltName=DNS:bench.test -keyout "$scratch/key.pem" -out "$scratch/cert.pem" 2>/dev/null
exec 3< <(exec node - "$scratch" "$megabytes" <<'JS'
const fs = require("fs"), { Readable } = require("stream");
const [folder, megabytes] = process.argv.slice(2);
const tls = { key: fs.readFileSync(`${folder}/key.pem`), cert: fs.readFileSync(`${folder}/cert.pem`) };
const large = Array(Number(megabytes)).fill(Buffer.alloc(1e6));
const server = require("https").createServer(tls, (request, response) => {
    if (request.url !== "/large") return response.end("ok\n");
    response.setHeader("Content-Length", large.length * 1e6);
    Readable.from(large).pipe(response);
});
server.listen(0, "127.0.0.1", () => console.log(server.address().port));
JS
)
server=$!
read -r port <&3
site=bench.test:$port

# seconds WAY PATH: the time that curl spends on all of its requests.
seconds() {
    local way=$1 launch=()
    local curl=(curl -fsS -o /dev/null -w '%{time_total}\n' "https://$site/$2")
    case $way in
        direct) curl+=(--resolve "$site:127.0.0.1" --cacert "$scratch/cert.pem") ;;
        tunnelled) launch=("$blindado" run -q --resolve bench.test=127.0.0.1 --tunnel "$site" --) ;;
        inspected) launch=("$blindado" run -q --resolve bench.test=127.0.0.1 --allow-host "$site" --) ;;
    esac
    env -i PATH=/usr/bin:/bin HOME="$scratch/home" SSL_CERT_FILE="$scratch/cert.pem" "${launch[@]}" "${curl[@]}" </dev/null |
        awk '{ sum += $1 } END { print sum }'
}

median() { sort -g "$scratch/$1" | sed -n "$(((rounds + 1) / 2))p"; }

ways=(direct tunnelled inspected)
for _ in $(seq "$rounds"); do
    for way in "${ways[@]}"; do
        seconds "$way" large >>"$scratch/$way.download"
        seconds "$way" "small?[1-$requests]" >>"$scratch/$way.request"
    done
done

printf '%-10s %25s %25s\n' "" "download" "keep-alive request"
for way in "${ways[@]}"; do
    awk -v way="$way" -v megabytes="$megabytes" -v requests="$requests" \
        -v download="$(median "$way.download")" -v direct_download="$(median direct.download)" \
        -v request="$(median "$way.request")" -v direct_request="$(median direct.request)" 'BEGIN {
        printf "%-10s %12.0f MB/s %6.2fx %14.0f us %6.2fx\n", way, megabytes / download,
            direct_download / download, request / requests * 1e6, request / direct_request
    }'
done
