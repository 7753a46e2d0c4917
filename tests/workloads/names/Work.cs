using System.Runtime.CompilerServices;

static class Work
{
    [MethodImpl(MethodImplOptions.NoInlining)]
    static long Hot(long x)
    {
        for (int i = 0; i < 1000; i++) x = x * 31 + (x >> 3);
        return x;
    }

    [MethodImpl(MethodImplOptions.NoInlining)]
    static long Outer(long x) => Hot(x) + 1;

    static int Main()
    {
        long x = 1;
        for (int i = 0; i < 100000; i++) x = Outer(x);
        return x == 0 ? 1 : 0;
    }
}
