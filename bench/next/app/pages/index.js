export function getServerSideProps() {
  return { props: { time: Date.now() } };
}

export default function Page({ time }) {
  return `Rendered at ${time}`;
}
